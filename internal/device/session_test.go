package device_test

import (
	"testing"

	"github.com/tenon/tenon/internal/device/devicetest"
	"github.com/tenon/tenon/internal/onnx/onnxtest"
)

func TestCorpusGivesItsFrameworksAnswers(t *testing.T) {
	d := devicetest.CPU(t)
	for _, c := range onnxtest.Corpus(t) {
		t.Run(c.Name, func(t *testing.T) {
			m := onnxtest.Open(t, c.Path)
			session := devicetest.Load(t, d, m)
			for _, set := range c.Sets {
				got, err := devicetest.Infer(d, session, m.Graph, set.Inputs)
				if err != nil {
					t.Fatal(err)
				}
				c.Check(t, set, got)
			}
		})
	}
}
