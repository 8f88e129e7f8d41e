package picture

/*
#cgo CFLAGS: -O3
#include <stdint.h>

// The two inner loops are in C because its compilers vectorise them, which makes resizing several
// times faster. In Go they cost more than decoding the JPEG.

// blend_rows weighs taps rows of n bytes into one. Weights and sums are fractions of 2^16.
static void blend_rows(float *restrict line, uint16_t *restrict sums, const uint8_t *restrict rows, long n, const uint16_t *weights, int taps) {
	for (long i = 0; i < n; i++) sums[i] = 0;
	for (int tap = 0; tap < taps; tap++, rows += n) {
		uint16_t weight = weights[tap];
		if (weight == 0) continue;
		for (long i = 0; i < n; i++) sums[i] += (uint32_t)(uint16_t)(rows[i] << 8) * weight >> 16;
	}
	for (long i = 0; i < n; i++) line[i] = sums[i] * (1.0f / 256);
}

typedef float pixel __attribute__((vector_size(16), aligned(4)));
typedef int32_t levels __attribute__((vector_size(16), aligned(4)));

// blend_columns weighs taps pixels of the line into each of n, rounded to whole levels.
static void blend_columns(int32_t *out, const float *line, long n, const int32_t *first, const float *weights, int taps) {
	for (long x = 0; x < n; x++, weights += taps) {
		const pixel *from = (const pixel *)line + first[x];
		pixel sum = {0.5f, 0.5f, 0.5f, 0.5f};
		for (int tap = 0; tap < taps; tap++) sum += from[tap] * weights[tap];
		((levels *)out)[x] = __builtin_convertvector(sum, levels);
	}
}
*/
import "C"

import "math"

// window is a part of a picture, in pixels.
type window struct{ left, top, width, height float64 }

// filter is a bilinear filter along one axis. It widens as it shrinks, as Pillow's and
// torchvision's do, so that no pixel is skipped.
type filter struct {
	taps    int
	first   []C.int32_t // for each output, its first input
	weights []C.float   // for each output, taps of them
	fixed   []C.uint16_t
}

func newFilter(inputs int, start, length float64, outputs int) filter {
	scale := length / float64(outputs)
	radius := max(1, scale)
	taps := min(inputs, int(math.Ceil(2*radius)))
	f := filter{taps, make([]C.int32_t, outputs), make([]C.float, outputs*taps), make([]C.uint16_t, outputs*taps)}
	running := make([]float64, taps)
	for out := range outputs {
		centre := start + (float64(out)+0.5)*scale
		first, total := min(max(0, int(math.Floor(centre-radius+0.5))), inputs-taps), 0.0
		for tap := range running {
			total += max(0, 1-math.Abs(float64(first+tap)+0.5-centre)/radius)
			running[tap] = total
		}
		// Rounding the running sum keeps the weights' total exact.
		given := 0
		for tap, sum := range running {
			upTo := int(sum/total*math.MaxUint16 + 0.5)
			f.fixed[out*taps+tap], f.weights[out*taps+tap] = C.uint16_t(upTo-given), C.float(upTo-given)/math.MaxUint16
			given = upTo
		}
		f.first[out] = C.int32_t(first)
	}
	return f
}

// pixel is the levels of red, green and blue, from 0 to 255, and one that is ignored.
type pixel [4]int32

// resize scales a window of b to width x height, and gives emit each row from the top.
func resize(b bitmap, from window, width, height int, emit func(y int, row []pixel)) {
	across, down := newFilter(b.width, from.left, from.width, width), newFilter(b.height, from.top, from.height, height)
	stride := 4 * b.width
	line, sums, row := make([]C.float, stride), make([]C.uint16_t, stride), make([]pixel, width)
	for y, first := range down.first {
		rows := b.pixels[int(first)*stride:][:down.taps*stride]
		C.blend_rows(&line[0], &sums[0], (*C.uint8_t)(&rows[0]), C.long(stride), &down.fixed[y*down.taps], C.int(down.taps))
		C.blend_columns((*C.int32_t)(&row[0][0]), &line[0], C.long(width), &across.first[0], &across.weights[0], C.int(across.taps))
		emit(y, row)
	}
}
