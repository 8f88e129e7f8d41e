package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestTheExamplesAreWhatTheGeneratorWrites(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("other processors fuse multiplications and additions, and so round differently")
	}
	out := t.TempDir()
	if err := generate(out); err != nil {
		t.Fatal(err)
	}
	files := 0
	err := fs.WalkDir(os.DirFS(out), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		files++
		fresh, err := os.ReadFile(filepath.Join(out, path))
		if kept, _ := os.ReadFile(filepath.Join("..", path)); !bytes.Equal(fresh, kept) {
			t.Errorf("examples/%s is out of date; run go run ./examples/generate", path)
		}
		if len(fresh) >= 2e6 {
			t.Errorf("examples/%s has %d bytes, too many for a repository", path, len(fresh))
		}
		return err
	})
	if err != nil || files == 0 {
		t.Errorf("compared %d files: %v", files, err)
	}
}
