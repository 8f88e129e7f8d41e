package kserve

import (
	"fmt"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tenon/tenon/internal/fault"
	"github.com/tenon/tenon/internal/tensor"
)

// AppendReply appends the HTTP body that answers r, given all the model's outputs. If any of them are
// binary, jsonLength is the value for the HeaderLength header; else it is -1.
func (r *Request) AppendReply(dst []byte, outputs []tensor.Tensor) (_ []byte, jsonLength int, err error) {
	start := len(dst)
	dst = append(dst, '{')
	if r.ID != "" {
		dst = append(appendQuoted(append(dst, `"id":`...), r.ID), ',')
	}
	dst = appendQuoted(append(dst, `"model_name":`...), r.signature.Name)
	dst = appendQuoted(append(dst, `,"model_version":`...), r.signature.Version)
	dst = append(dst, `,"outputs":[`...)
	var binary []tensor.Tensor
	for i, w := range r.outputs {
		if i > 0 {
			dst = append(dst, ',')
		}
		name, t := r.output(w, outputs)
		if dst, err = appendTensor(dst, name, t, w.binary); err != nil {
			return dst[:start], 0, fault.Input("output %q: %w; ask for it with binary_data", name, err)
		}
		if w.binary {
			binary = append(binary, t)
		}
	}
	dst, jsonLength = appendTail(append(dst, "]}"...), start, binary)
	return dst, jsonLength, nil
}

// output is what a reply holds for a wanted output.
func (r *Request) output(w wanted, outputs []tensor.Tensor) (name string, t tensor.Tensor) {
	name, t = r.signature.Outputs[w.index].Name, outputs[w.index]
	if w.classes > 0 {
		t = classify(t, w.classes, r.signature.Batched, r.signature.Labels[name])
	}
	return name, t
}

// appendTail puts binary tensors after the JSON that fills dst from start on.
func appendTail(dst []byte, start int, tensors []tensor.Tensor) (_ []byte, jsonLength int) {
	if len(tensors) == 0 {
		return dst, -1
	}
	jsonLength = len(dst) - start
	for _, t := range tensors {
		dst = appendBinary(dst, t)
	}
	return dst, jsonLength
}

// openTensor appends a tensor's JSON object up to the end of its shape.
func openTensor(dst []byte, name string, t tensor.Tensor) []byte {
	dst = appendQuoted(append(dst, `{"name":`...), name)
	dst = append(append(dst, `,"datatype":"`...), Datatype(t.Type)...)
	dst = append(dst, `","shape":[`...)
	for i, size := range t.Shape {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = strconv.AppendInt(dst, size, 10)
	}
	return append(dst, ']')
}

func closeBinary(dst []byte, size int) []byte {
	dst = strconv.AppendInt(append(dst, `,"parameters":{"binary_data_size":`...), int64(size), 10)
	return append(dst, "}}"...)
}

// appendTensor appends a tensor's JSON object, with its elements or with their size in binary.
func appendTensor(dst []byte, name string, t tensor.Tensor, binary bool) (_ []byte, err error) {
	if dst = openTensor(dst, name, t); binary {
		return closeBinary(dst, binarySize(t)), nil
	}
	dst = append(dst, `,"data":[`...)
	for i := range t.Len() {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = appendElement(dst, &t, i); err != nil {
			return dst, fmt.Errorf("string %d is not UTF-8, so JSON cannot hold it", i)
		}
	}
	return append(dst, "]}"...), nil
}

func appendElement(dst []byte, t *tensor.Tensor, i int) ([]byte, error) {
	switch {
	case t.Type == tensor.Float64:
		return appendFloat(dst, t.Float(i), 64), nil
	case t.Type.IsFloat():
		return appendFloat(dst, t.Float(i), 32), nil
	case t.Type == tensor.String:
		return jsontext.AppendQuote(dst, t.Strings[i])
	case t.Type == tensor.Bool:
		return strconv.AppendBool(dst, t.Data[i] != 0), nil
	case t.Type == tensor.Uint64:
		return strconv.AppendUint(dst, uint64(t.Int(i)), 10), nil
	}
	return strconv.AppendInt(dst, t.Int(i), 10), nil
}

// appendFloat writes the shortest text that reads back as the same float, or Python's word for one that JSON lacks.
func appendFloat(dst []byte, value float64, bits int) []byte {
	switch size := math.Abs(value); {
	case math.IsNaN(value):
		return append(dst, "NaN"...)
	case math.IsInf(value, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(value, -1):
		return append(dst, "-Infinity"...)
	case size != 0 && (size < 1e-6 || size >= 1e15):
		return strconv.AppendFloat(dst, value, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, value, 'f', -1, bits)
}

// appendQuoted writes a name as a JSON string, mending bytes that are not UTF-8.
func appendQuoted(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

// AppendError appends the HTTP body that reports a failure.
func AppendError(dst []byte, message string) []byte {
	return append(appendQuoted(append(dst, `{"error":`...), message), '}')
}
