package plan

// Training says what training adds to a model's memory. The request's MaxBatch is a micro-batch's rows.
type Training struct {
	// Copies gives, for each weight that trains, how many arrays of its size are held: itself, its
	// gradient and its optimizer state. Any other weight is held once.
	Copies map[string]int
	// MicroBatches is the number in an optimizer step.
	MicroBatches int
	// Recompute keeps only a part's inputs for the backward pass, not its activations.
	Recompute bool
}

func (t *Training) weightBytes(name string, bytes int64) int64 {
	return bytes * int64(max(t.Copies[name], 1))
}

// need adds what is kept for the backward pass. Under 1F1B no more micro-batches are under way than
// there are parts, which is one fewer than inFlight.
func (t *Training) need(n need, sp span, inFlight int) need {
	kept := int64(max(min(t.MicroBatches, inFlight-1), 1))
	if t.Recompute {
		kept = 1
	}
	n.waiting += kept * sp.written
	n.working += sp.peak // the activations' gradients
	return n
}
