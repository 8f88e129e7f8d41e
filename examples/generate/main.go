// Command generate writes the examples' models and data. All of it is made up, from fixed seeds.
//
//	go run ./examples/generate
package main

import (
	"flag"
	"log"
	"os"
	"path/filepath"
)

// examples maps each example's folder to the function that writes its files.
var examples = map[string]func(dir string) error{
	"bank":  writeBank,
	"plant": writePlant,
}

func main() {
	out := flag.String("out", "examples", "the `folder` that holds the examples")
	flag.Parse()
	if err := generate(*out); err != nil {
		log.Fatal(err)
	}
}

func generate(out string) error {
	for name, write := range examples {
		dir := filepath.Join(out, name)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := write(dir); err != nil {
			return err
		}
	}
	return nil
}
