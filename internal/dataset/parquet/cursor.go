package parquet

import (
	"errors"
	"fmt"
	"io"
	"slices"

	pq "github.com/parquet-go/parquet-go"

	"github.com/tenon/tenon/internal/dataset/table"
)

// cursor takes rows from one column of a row group.
type cursor struct {
	leaf
	values     valueType
	pages      *pq.FilePages
	dictionary *table.Column

	page                    pq.Page
	repetition, definition  []byte
	entry, entries, present int // in the page; present counts the entries so far that have a value
}

func newCursor(l leaf, pages *pq.FilePages) *cursor {
	return &cursor{leaf: l, values: typeOf(l), pages: pages}
}

func (c *cursor) close() {
	pq.Release(c.page)
	_ = c.pages.Close() // it only returns buffers
}

// take appends rows to an empty column. first is the number of the first in the file.
func (c *cursor) take(out *table.Column, rows int, first int64) (err error) {
	defer guard(&err)
	if out.Type, out.List = c.values.Type, c.MaxRepetitionLevel() > 0; out.List {
		err = c.takeLists(out, rows)
	} else {
		err = c.takeFlat(out, rows)
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it has fewer values than the file has rows")
	}
	if err == nil && !isWhole(out, rows) {
		err = errors.New("its values are not of its type")
	}
	if err != nil {
		return fmt.Errorf("column %s is damaged at or after row %d: %w", c.name, first+1, err)
	}
	return nil
}

// isWhole reports whether every value of the rows is where the column's kind says.
func isWhole(c *table.Column, rows int) bool {
	held := len(c.Ints)
	if c.IsFloat() {
		held = len(c.Floats)
	} else if c.IsText() {
		held = len(c.Texts)
	}
	_, end := c.Span(rows - 1)
	return held == end && held == c.Len()
}

// advance makes the cursor point at an entry.
func (c *cursor) advance() error {
	for c.entry == c.entries {
		page, err := c.pages.ReadPage()
		if err != nil {
			return err
		}
		pq.Release(c.page)
		c.page, c.entry, c.entries, c.present = page, 0, int(page.NumValues()), 0
		if c.repetition, c.definition = page.RepetitionLevels(), nil; page.NumNulls() > 0 {
			c.definition = page.DefinitionLevels()
		}
	}
	return nil
}

func (c *cursor) takeFlat(out *table.Column, rows int) error {
	for rows > 0 {
		if err := c.advance(); err != nil {
			return err
		}
		n := min(rows, c.entries-c.entry)
		c.appendEntries(out, n)
		rows -= n
	}
	return nil
}

// takeLists knows that a row has ended only from the start of the next, which may be on another page.
func (c *cursor) takeLists(out *table.Column, rows int) error {
	for row := range rows {
		for started := false; ; started = true {
			err := c.advance()
			if started && (errors.Is(err, io.EOF) || err == nil && c.repetition[c.entry] == 0) {
				break
			}
			if err != nil {
				return err
			}
			n := 1
			for c.entry+n < c.entries && c.repetition[c.entry+n] != 0 {
				n++
			}
			c.appendEntries(out, n)
		}
		out.EndRow(row)
	}
	return nil
}

// appendEntries takes the page's next n entries: values, nulls, and marks of empty lists.
func (c *cursor) appendEntries(out *table.Column, n int) {
	end, full := c.entry+n, byte(c.MaxDefinitionLevel())
	for c.entry < end {
		run := end - c.entry
		if c.definition != nil {
			for run = 0; c.entry+run < end && c.definition[c.entry+run] == full; {
				run++
			}
		}
		if run > 0 {
			c.appendValues(out, c.present, c.present+run)
			c.entry, c.present = c.entry+run, c.present+run
			continue
		}
		if int(c.definition[c.entry]) >= c.listLevel {
			out.AddMissing()
		}
		c.entry++
	}
}

func (c *cursor) appendValues(out *table.Column, lo, hi int) {
	data, dictionary := c.page.Data(), c.page.Dictionary()
	if dictionary == nil {
		c.values.append(out, data, lo, hi)
		return
	}
	if c.dictionary == nil {
		c.dictionary = &table.Column{}
		c.values.append(c.dictionary, dictionary.Page().Data(), 0, dictionary.Len())
	}
	switch indexes := data.Int32()[lo:hi]; {
	case out.IsFloat():
		out.Floats = gather(out.Floats, c.dictionary.Floats, indexes)
	case out.IsText():
		out.Texts = gather(out.Texts, c.dictionary.Texts, indexes)
	default:
		out.Ints = gather(out.Ints, c.dictionary.Ints, indexes)
	}
}

func gather[T any](out, from []T, indexes []int32) []T {
	out = slices.Grow(out, len(indexes))[:len(out)+len(indexes)]
	added := out[len(out)-len(indexes):][:len(indexes)]
	for at, i := range indexes {
		added[at] = from[i]
	}
	return out
}
