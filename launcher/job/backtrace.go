package job

import (
	"gompiexec/launcher/wire"
	"gompiexec/stacks"
)

// backtraces is the stacks of ranks that have died, until they are shown together.
type backtraces struct {
	stacks.Report
	due bool
}

func (j *Job) noteLastStack(m *wire.LastStack) {
	if j.backtraces.Groups == nil {
		j.after(complaintDelay, backtraceTimer, 0)
	}
	j.backtraces.Add(m.Stack, m.Member)
}

// showBacktraces puts them after the lines about the failures.
func (j *Job) showBacktraces() {
	b := &j.backtraces
	if b.Groups != nil && (b.due || j.phase == reporting) && len(j.verdict.unsaid) == 0 {
		j.emit(Print{b.Draw(j.Verbose)})
		*b = backtraces{}
	}
}
