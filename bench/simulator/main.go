// Command simulator compares the p99s that tenon share predicts with those that it then measures,
// for three models on one CPU core at 30% and 70% load. It needs a second core for the load.
//
//	go build ./cmd/tenon && go run ./bench/simulator -tenon ./tenon
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/tenon/tenon/internal/config"
	"github.com/tenon/tenon/internal/onnx"
	"github.com/tenon/tenon/internal/onnx/onnxtest"
	"github.com/tenon/tenon/internal/report"
	"github.com/tenon/tenon/internal/share"
)

const tolerance = 0.25

var (
	program  = flag.String("tenon", "tenon", "the `program` to run")
	mode     = flag.String("mode", "packed", "packed or time-slice")
	duration = flag.Duration("duration", 10*time.Second, "of each stretch of load")
	rounds   = flag.Int("rounds", 3, "at each load; the median is judged, as a virtual core's speed swings")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "tenon-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	mix := &config.Config{}
	for _, layers := range []int{1, 2, 3} {
		m := config.Model{Name: fmt.Sprint("encoder-", layers), SLO: time.Second, Rate: 1, MaxBatch: 2}
		m.Path = filepath.Join(dir, m.Name+".onnx")
		if err := onnxtest.Encoder(layers, 128, 4, onnx.Fixed(128)).Save(m.Path); err != nil {
			return err
		}
		mix.Models = append(mix.Models, m)
	}
	table, misses := report.Table{Header: []string{"Load", "Model", "Predicted p99", "Measured p99", "Median ratio", "Least", "Most"}}, 0
	for _, load := range []float64{0.3, 0.7} {
		results := make([][]share.ModelPlan, len(mix.Models))
		for range *rounds {
			models, err := round(dir, mix, load)
			if err != nil {
				return err
			}
			for i, m := range models {
				results[i] = append(results[i], m)
			}
		}
		for _, got := range results {
			slices.SortFunc(got, func(a, b share.ModelPlan) int { return int(1e6 * (ratio(a) - ratio(b))) })
			m := got[len(got)/2]
			if math.Abs(ratio(m)-1) > tolerance {
				misses++
			}
			table.Add(report.Percent(load), m.Name, fmt.Sprintf("%.1f ms", m.PredictedP99), fmt.Sprintf("%.1f ms", m.P99),
				fmt.Sprintf("%.2f", ratio(m)), fmt.Sprintf("%.2f", ratio(got[0])), fmt.Sprintf("%.2f", ratio(got[len(got)-1])))
		}
	}
	if table.Print(os.Stdout); misses > 0 {
		return fmt.Errorf("%d of %d predictions are more than %s off", misses, len(table.Rows), report.Percent(tolerance))
	}
	return nil
}

func ratio(m share.ModelPlan) float64 { return m.PredictedP99 / m.P99 }

// round times the models briefly, gives them equal rates that add up to the load, and measures.
func round(dir string, mix *config.Config, load float64) ([]share.ModelPlan, error) {
	for i := range mix.Models {
		mix.Models[i].Rate = 10
	}
	if _, err := measure(dir, mix, time.Second); err != nil {
		return nil, err
	}
	profiles, err := share.ReadProfiles(filepath.Join(dir, "profiles.csv"))
	if err != nil {
		return nil, err
	}
	var all time.Duration
	for _, m := range mix.Models {
		all += profiles[share.Where{Model: m.Name, GPU: "cpu", Profile: "1-core", Batch: 1}].Mean
	}
	for i := range mix.Models {
		mix.Models[i].Rate = load / all.Seconds()
	}
	return measure(dir, mix, *duration)
}

func measure(dir string, mix *config.Config, duration time.Duration) ([]share.ModelPlan, error) {
	if err := os.WriteFile(filepath.Join(dir, config.FileName), mix.Marshal(dir), 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(*program, "share", dir, "--measure", "--device", "cpu:0", "--modes", *mode,
		"--duration", duration.String(), "--out", dir, "--json", "--quiet")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	var result share.Result
	if err := json.Unmarshal(out, &result); err != nil {
		return nil, err
	}
	plan := result.Hardware[0].Modes[0]
	if plan.GPUs != 1 {
		return nil, fmt.Errorf("the mix was spread over %d devices: the core's speed changed too much", plan.GPUs)
	}
	return plan.Models, nil
}
