package autodiff

// action is one pass of a micro-batch through a stage.
type action struct {
	stage, micro int
	backward     bool
}

// oneForwardOneBackward lists a stage's actions under 1F1B: it fills the pipeline, and from then
// on finishes one micro-batch before it starts another.
func oneForwardOneBackward(stage, stages, microBatches int) (list []action) {
	ahead := min(stages-stage, microBatches) - 1
	for i := range microBatches + ahead {
		if i < microBatches {
			list = append(list, action{stage, i, false})
		}
		if i >= ahead {
			list = append(list, action{stage, i - ahead, true})
		}
	}
	return list
}

// schedule merges the stages' lists into an order in which one device could run them all.
func schedule(stages, microBatches int) (order []action) {
	lists, done := make([][]action, stages), map[action]bool{}
	for stage := range lists {
		lists[stage] = oneForwardOneBackward(stage, stages, microBatches)
	}
	for len(order) < 2*stages*microBatches {
		for stage, list := range lists {
			if len(list) == 0 {
				continue
			}
			needs := list[0]
			if needs.stage--; needs.backward {
				needs.stage += 2
			}
			if needs.stage < 0 || needs.stage == stages || done[needs] {
				order, done[list[0]], lists[stage] = append(order, list[0]), true, list[1:]
			}
		}
	}
	return order
}
