package job

import (
	"fmt"
	"strings"

	"gompiexec/launcher/wire"
)

// remains is what we have said of processes that outlived their ranks.
type remains struct {
	cutShort    int // ranks whose processes were killed at work
	saidAwaited bool
}

// noteRemains tells the user what has become of processes that ranks left behind.
func (j *Job) noteRemains(h *host, m *wire.Remains) {
	what := strings.Join(m.Names, ", ")
	if m.More > 0 {
		what += fmt.Sprintf(" and %d more", m.More)
	}
	if m.Proc != nil {
		what += " of " + j.describe(*m.Proc)
	} else {
		what += " on " + h.Label()
	}
	switch m.Fate {
	case wire.CutShort:
		if j.ending.pressure == expired {
			j.verdict.record(wire.StatusTimeout, j.timeoutCause())
		}
		j.ending.remains.cutShort++
		if j.ending.remains.cutShort <= maxComplaints {
			j.say("killed while still at work: " + what)
		}
	case wire.Awaited:
		if !j.ending.remains.saidAwaited && (j.Verbose || j.ErrorsOnTerminal) {
			j.ending.remains.saidAwaited = true
			j.say("waiting for " + what)
		}
	case wire.EndedIdle:
		if j.Verbose {
			j.say("ended as idle: " + what)
		}
	case wire.Spared:
		if j.Verbose {
			j.say("left running as a shared service: " + what)
		}
	}
}

// sumUpRemains counts the lines that noteRemains has left out.
func (j *Job) sumUpRemains() {
	if more := j.ending.remains.cutShort - maxComplaints; more > 0 {
		j.say(fmt.Sprintf("killed while still at work: processes of %d more ranks", more))
	}
}
