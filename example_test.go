package tenon_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tenon/tenon"
)

// The bank's tenon.yaml lists two devices that are each too small for its model, so Open cuts it in two.
func Example() {
	ctx := context.Background()
	engine, err := tenon.Open(ctx, "examples/bank", tenon.Options{SLO: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	payments := tenon.Tensor{Shape: []int64{2, 30}, Data: make([]float32, 2*30)}
	outputs, err := engine.Infer(ctx, "fraud", map[string]tenon.Tensor{"features": payments})
	if err != nil {
		log.Fatal(err)
	}
	logit := outputs["logit"]
	fmt.Printf("%v %.3f\n", logit.Shape, logit.Data.([]float32))
	// Output: [2 1] [0.017 0.017]
}
