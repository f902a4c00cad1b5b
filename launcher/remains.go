package launcher

import (
	"fmt"
	"strings"

	"gompiexec/launcher/wire"
)

// noteRemains tells the user what has become of processes that ranks left behind.
func (j *job) noteRemains(h *host, m *wire.Remains) {
	what := strings.Join(m.Names, ", ")
	if m.More > 0 {
		what += fmt.Sprintf(" and %d more", m.More)
	}
	if m.Proc != nil {
		what += " of " + j.describe(*m.Proc)
	} else {
		what += " on " + h.name()
	}
	switch m.Fate {
	case wire.CutShort:
		if j.expired {
			j.record(wire.StatusTimeout, j.timeoutCause())
		}
		if j.cutShort++; j.cutShort <= maxComplaints {
			j.console.Say("killed while still at work: " + what)
		}
	case wire.Awaited:
		if !j.saidAwaited && (j.Verbose || j.console.ErrorsGoToTerminal()) {
			j.saidAwaited = true
			j.console.Say("waiting for " + what)
		}
	case wire.EndedIdle:
		if j.Verbose {
			j.console.Say("ended as idle: " + what)
		}
	case wire.Spared:
		if j.Verbose {
			j.console.Say("left running as a shared service: " + what)
		}
	}
}

// sumUpRemains counts the lines that noteRemains has left out.
func (j *job) sumUpRemains() {
	if more := j.cutShort - maxComplaints; more > 0 {
		j.console.Say(fmt.Sprintf("killed while still at work: processes of %d more ranks", more))
	}
}
