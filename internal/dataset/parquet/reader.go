// Package parquet reads Parquet files by pages. A field of a struct is the column outer.inner, and
// nested lists are flattened.
package parquet

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"golang.org/x/sync/errgroup"

	"github.com/tenon/tenon/internal/dataset/source"
	"github.com/tenon/tenon/internal/dataset/table"
	"github.com/tenon/tenon/internal/feed"
	"github.com/tenon/tenon/internal/unit"
)

// Magic starts every Parquet file.
const Magic = "PAR1"

// A row group of up to wholeBytes, decoded, is one piece. A larger one is decoded as it is read,
// in slices with the columns side by side, so that memory does not depend on how the file was written.
const (
	wholeBytes = 12 * unit.MiB
	sliceBytes = 2 * unit.MiB
)

// Reader is a table.Reader.
type Reader struct {
	file    *source.File
	content *io.SectionReader
	parquet *pq.File
	leaves  []leaf
	wanted  []leaf

	group int   // the next row group
	row   int64 // the next row
	large *largeGroup
}

// leaf is a column that holds values.
type leaf struct {
	*pq.Column
	name string
	// listLevel is the least definition level at which the innermost list has an element.
	listLevel int
	// declared is the logical type in the file, of which the library drops float16.
	declared format.LogicalTypeValue
}

type largeGroup struct {
	cursors    []*cursor
	left, step int64 // rows
}

// guard turns a panic into an error: the library trusts some of the sizes in a damaged file.
func guard(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("its Parquet data is damaged: %v", cause)
	}
}

// Open reads a file's footer.
func Open(file *source.File) (_ *Reader, err error) {
	defer guard(&err)
	r := &Reader{file: file}
	if r.content, err = file.Random(); err != nil {
		return nil, err
	}
	if r.parquet, err = pq.OpenFile(r.content, r.content.Size(), pq.SkipPageIndex(true), pq.SkipBloomFilters(true)); err != nil {
		return nil, fmt.Errorf("it is not a whole Parquet file, and may be cut short: %s", err.Error())
	}
	r.addLeaves(r.parquet.Root(), nil, 0)
	elements := slices.DeleteFunc(slices.Clone(r.parquet.Metadata().Schema), func(e format.SchemaElement) bool { return !e.Type.Valid })
	for i := range min(len(elements), len(r.leaves)) {
		r.leaves[i].declared = elements[i].LogicalType.Value
	}
	return r, nil
}

func (r *Reader) addLeaves(group *pq.Column, path []string, listLevel int) {
	children := group.Columns()
	for _, c := range children {
		path, level := slices.Clone(path), listLevel
		// A list is spelt as a repeated group in a group of its own, and may wrap its element again.
		if wrapper := len(children) == 1 && len(path) > 0 && (c.Repeated() || group.Repeated()); !wrapper {
			path = append(path, c.Name())
		}
		if c.Repeated() {
			level = c.MaxDefinitionLevel()
		}
		if c.Leaf() {
			r.leaves = append(r.leaves, leaf{Column: c, name: strings.Join(path, "."), listLevel: level})
		} else {
			r.addLeaves(c, path, level)
		}
	}
}

// Layout lists the columns.
func (r *Reader) Layout() table.Layout {
	layout := table.Layout{Ordered: true}
	for _, l := range r.leaves {
		layout.Names = append(layout.Names, l.name)
	}
	return layout
}

// Done is the share of the rows that has been read.
func (r *Reader) Done() float64 { return float64(r.row) / float64(max(1, r.parquet.NumRows())) }

// Select chooses the columns to read.
func (r *Reader) Select(wants []table.Want) error {
	for _, want := range wants {
		r.wanted = append(r.wanted, r.leaves[want.Column])
	}
	return nil
}

// Next gives the next row group, or a slice of a large one.
func (r *Reader) Next() (_ table.Piece, err error) {
	defer guard(&err)
	for ; r.large == nil; r.group++ {
		if r.group == len(r.parquet.RowGroups()) {
			return nil, io.EOF
		}
		meta := r.parquet.Metadata().RowGroups[r.group]
		var size int64
		for _, l := range r.wanted {
			chunk := meta.Columns[l.Index()].MetaData
			size += max(chunk.TotalUncompressedSize, 8*chunk.NumValues, 8*meta.NumRows)
		}
		switch {
		case meta.NumRows <= 0:
		case size <= wholeBytes:
			return r.readGroup()
		default:
			r.large = &largeGroup{r.cursors(r.group, r.content), meta.NumRows, max(1, sliceBytes/(size/meta.NumRows))}
		}
	}
	return r.readSlice()
}

func (r *Reader) cursors(group int, content io.ReaderAt) []*cursor {
	chunks := r.parquet.RowGroups()[group].ColumnChunks()
	cursors := make([]*cursor, len(r.wanted))
	for i, l := range r.wanted {
		cursors[i] = newCursor(l, chunks[l.Index()].(*pq.FileColumnChunk).PagesFrom(content))
	}
	return cursors
}

func (r *Reader) where(first int64) func(int) string {
	return func(row int) string { return fmt.Sprintf("%s: row %d", r.file.Name, first+int64(row)+1) }
}

func (r *Reader) readSlice() (table.Piece, error) {
	frame := table.NewFrame(len(r.wanted))
	frame.Rows, frame.Where = int(min(r.large.step, r.large.left)), r.where(r.row)
	var columns errgroup.Group
	columns.SetLimit(r.file.Workers())
	for i, c := range r.large.cursors {
		columns.Go(func() error { return c.take(&frame.Columns[i], frame.Rows, r.row) })
	}
	if err := columns.Wait(); err != nil {
		return nil, err
	}
	r.row += int64(frame.Rows)
	if r.large.left -= int64(frame.Rows); r.large.left == 0 {
		for _, c := range r.large.cursors {
			c.close()
		}
		r.large = nil
	}
	return table.Decoded{Frame: frame}, nil
}

// readGroup reads the wanted columns of the next row group, neighbours in one call.
func (r *Reader) readGroup() (table.Piece, error) {
	meta := r.parquet.Metadata().RowGroups[r.group]
	var ranges [][2]int64
	for _, l := range r.wanted {
		chunk := meta.Columns[l.Index()].MetaData
		start := cmp.Or(chunk.DictionaryPageOffset, chunk.DataPageOffset)
		if start < 0 || chunk.TotalCompressedSize < 0 || chunk.TotalCompressedSize > r.content.Size()-start {
			return nil, fmt.Errorf("column %s lies outside the file, which is damaged", l.name)
		}
		ranges = append(ranges, [2]int64{start, start + chunk.TotalCompressedSize})
	}
	slices.SortFunc(ranges, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
	p := &piece{reader: r, group: r.group, row: r.row, rows: int(meta.NumRows)}
	for len(ranges) > 0 {
		const gap = 4 * unit.KiB // cheaper to read than to step over
		start, end := ranges[0][0], ranges[0][1]
		for ; len(ranges) > 0 && ranges[0][0] <= end+gap; ranges = ranges[1:] {
			end = max(end, ranges[0][1])
		}
		data := feed.Buffer(int(end - start))
		if n, err := r.content.ReadAt(data, start); n < len(data) {
			return nil, fmt.Errorf("row group %d: %s", r.group+1, err.Error())
		}
		p.extents = append(p.extents, extent{start, data})
	}
	r.group, r.row = r.group+1, r.row+meta.NumRows
	return p, nil
}

// piece is a row group's bytes. It reads as the file would, where it has them.
type piece struct {
	reader      *Reader
	group, rows int
	row         int64
	extents     []extent
}

type extent struct {
	offset int64
	data   []byte
}

func (p *piece) ReadAt(out []byte, offset int64) (int, error) {
	for _, e := range p.extents {
		if offset >= e.offset && offset < e.offset+int64(len(e.data)) {
			return bytes.NewReader(e.data).ReadAt(out, offset-e.offset)
		}
	}
	return 0, errors.New("a page lies outside its column")
}

func (p *piece) Bytes() (n int64) {
	for _, e := range p.extents {
		n += int64(cap(e.data))
	}
	return n
}

func (p *piece) Release() {
	for _, e := range p.extents {
		feed.Recycle(e.data)
	}
}

func (p *piece) Decode(frame *table.Frame) (err error) {
	defer guard(&err)
	frame.Rows, frame.Where = p.rows, p.reader.where(p.row)
	for i, c := range p.reader.cursors(p.group, p) {
		if err := c.take(&frame.Columns[i], p.rows, p.row); err != nil {
			return err
		}
		c.close()
	}
	return nil
}
