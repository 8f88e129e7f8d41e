package kserve

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/tenon/tenon/internal/tensor"
)

// classify gives the k highest scores of each row as "score:index" or "score:index:label", in a
// tensor of [rows, k]. Scores that are not batched are one row, and give [k].
func classify(scores tensor.Tensor, k int, batched bool, labels []string) tensor.Tensor {
	rows, classes := 1, scores.Len()
	if batched = batched && len(scores.Shape) > 0; batched {
		rows = int(scores.Shape[0])
		classes /= max(rows, 1)
	}
	k = min(k, classes)
	top := tensor.Tensor{Type: tensor.String, Shape: []int64{int64(rows), int64(k)}, Strings: make([]string, 0, rows*k)}
	if !batched {
		top.Shape = top.Shape[1:]
	}
	values, order := scores.Floats(), make([]int, classes)
	for row := range rows {
		for class := range order {
			order[class] = class
		}
		own := values[row*classes:]
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(own[b], own[a]), a-b) })
		for _, class := range order[:k] {
			top.Strings = append(top.Strings, entry(scores, row*classes+class, class, labels))
		}
	}
	return top
}

func entry(scores tensor.Tensor, element, class int, labels []string) string {
	var text []byte
	if scores.Type.IsFloat() {
		text = strconv.AppendFloat(text, scores.Float(element), 'f', 6, 64)
	} else {
		text, _ = appendElement(text, &scores, element) // only strings can fail
	}
	text = strconv.AppendInt(append(text, ':'), int64(class), 10)
	if class < len(labels) && labels[class] != "" {
		text = append(append(text, ':'), labels[class]...)
	}
	return string(text)
}
