package picture

import (
	"encoding/binary"
	"math"

	"github.com/tenon/tenon/internal/feed"
	"github.com/tenon/tenon/internal/tensor"
)

// A pixel is held as three lanes of 21 bits in one word, so that one multiplication weighs red,
// green and blue. A lane has room for 8 bits times weights that sum to 2^13.
const (
	laneBits   = 21
	weightBits = 13
	lanes      = 1 | 1<<laneBits | 1<<(2*laneBits)
	half       = lanes << (weightBits - 1)
)

func spread(pixel uint32) uint64 {
	p := uint64(pixel)
	return p&0xff | p&0xff00<<(laneBits-8) | p&0xff0000<<(2*laneBits-16)
}

func settle(sum uint64) uint64 { return sum >> weightBits & (0xff * lanes) }

// window is a part of a picture, in pixels.
type window struct{ left, top, width, height float64 }

// filter is a bilinear filter along one axis. It widens as it shrinks, as Pillow's and
// torchvision's do, so that no pixel is skipped.
type filter struct {
	taps    int
	first   []int    // for each output, its first input
	weights []uint64 // for each output, taps of them
}

func newFilter(inputs int, start, length float64, outputs int) filter {
	scale := length / float64(outputs)
	radius := max(1, scale)
	f := filter{taps: min(inputs, int(math.Ceil(2*radius))), first: make([]int, outputs)}
	f.weights = make([]uint64, outputs*f.taps)
	running := make([]float64, f.taps)
	for out := range outputs {
		centre := start + (float64(out)+0.5)*scale
		f.first[out] = min(max(0, int(math.Floor(centre-radius+0.5))), inputs-f.taps)
		total := 0.0
		for tap := range running {
			total += max(0, 1-math.Abs(float64(f.first[out]+tap)+0.5-centre)/radius)
			running[tap] = total
		}
		// Rounding the running sum makes the weights add up to one exactly.
		var given uint64
		for tap, sum := range running {
			upTo := uint64(sum/total*(1<<weightBits) + 0.5)
			f.weights[out*f.taps+tap], given = upTo-given, upTo
		}
	}
	return f
}

func words(n int) (values []uint64, release func()) {
	buffer := feed.Buffer(8 * n)
	return tensor.View[uint64](tensor.Tensor{Data: buffer}), func() { feed.Recycle(buffer) }
}

// resize scales a window of b to width x height, and gives emit each row from the top.
func resize(b bitmap, from window, width, height int, emit func(y int, row []uint64)) {
	across, down := newFilter(b.width, from.left, from.width, width), newFilter(b.height, from.top, from.height, height)
	// Source rows are narrowed as they are needed, into a ring that stays in the cache.
	scratch, release := words(b.width + (down.taps+1)*width)
	defer release()
	line, sums, ring := scratch[:b.width], scratch[b.width:][:width], scratch[b.width+width:]
	narrowed := func(y int) []uint64 { return ring[y%down.taps*width:][:width] }
	next := 0
	for y, first := range down.first {
		for next = max(next, first); next < first+down.taps; next++ {
			pixels := b.pixels[4*next*b.width:][:4*b.width]
			for x := range line {
				line[x] = spread(binary.LittleEndian.Uint32(pixels[4*x:]))
			}
			across.apply(narrowed(next), line)
		}
		for x := range sums {
			sums[x] = half
		}
		for tap, weight := range down.weights[y*down.taps:][:down.taps] {
			if weight != 0 {
				addWeighted(sums, narrowed(first+tap), weight)
			}
		}
		for x, sum := range sums {
			sums[x] = settle(sum)
		}
		emit(y, sums)
	}
}

func (f *filter) apply(out, in []uint64) {
	taps, weights := f.taps, f.weights
	for x, first := range f.first[:len(out)] {
		sum, pixels := uint64(half), in[first:][:taps]
		for tap, weight := range weights[:taps] {
			sum += weight * pixels[tap]
		}
		out[x], weights = settle(sum), weights[taps:]
	}
}

func addWeighted(sums, row []uint64, weight uint64) {
	for x, pixel := range row[:len(sums)] {
		sums[x] += weight * pixel
	}
}
