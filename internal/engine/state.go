package engine

import (
	"errors"
	"fmt"

	"github.com/tenon/tenon/internal/device"
	"github.com/tenon/tenon/internal/program"
	"github.com/tenon/tenon/internal/tensor"
)

// State returns a host copy of a tensor that persists between runs. It waits for a run that is
// under way. To read several as of one moment, submit nothing meanwhile.
func (m *Model) State(name string) (tensor.Tensor, error) {
	m.stateMu.Lock()
	defer m.stateMu.Unlock()
	s, ok := m.stateSlot(name)
	if !ok {
		return tensor.Tensor{}, fmt.Errorf("%s has no state %q, or is closed", m.name, name)
	}
	return s.persist.Tensor()
}

// stateSlot is called with stateMu held.
func (m *Model) stateSlot(name string) (slot, bool) {
	r := m.routes[0]
	if i, ok := r.state[name]; ok && !m.freed {
		return r.slots[i], true
	}
	return slot{}, false
}

// newState takes a tensor of another model's, which may be nil, or else fills a new one.
func newState(state program.State, at *site, from *Model) (*device.Value, error) {
	if from != nil {
		from.stateMu.Lock()
		defer from.stateMu.Unlock()
		if s, ok := from.stateSlot(state.Name); ok {
			if s.site != at {
				return nil, fmt.Errorf("%s keeps it on %s", from.name, s.site.info.Name)
			}
			return s.persist.Retain(), nil
		}
	}
	if state.Init == nil {
		return nil, errors.New("it has no first value")
	}
	return at.Read(state.Init)
}
