// Package stats sums up a benchmark's rounds.
package stats

import (
	"cmp"
	"slices"
)

// Median is the middle value, or the greater of the middle two. It leaves the values in their order.
func Median[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
