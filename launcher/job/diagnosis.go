package job

import (
	"fmt"
	"strings"
	"time"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/pmi"
	"gompiexec/stacks"
)

// diagnosis is what a launch learns of a cluster that is not as it should be.
type diagnosis struct {
	unstartable    map[string]*unstartable // by program and cause
	askedLibraries bool
	heardOfMPI     bool   // some rank has called us
	unusedMPI      string // a program that should have
	looksAtInit    int
}

// unstartable is the hosts where a program fails in one way.
type unstartable struct {
	*complaint
	hosts []*plan.Host
}

// cannotStart makes one line for all hosts that fail alike before that line is said.
func (j *Job) cannotStart(h *host, m *wire.Failed) {
	d, subject, text := &j.diagnosis, "", h.Label()+": "+m.Cause
	if m.Proc != nil {
		subject, text = j.commandOf(*m.Proc).Args[0], j.describe(*m.Proc)+" "+m.Cause
	}
	j.attempts.isFinal = true
	key := subject + "\x00" + m.Cause
	if u := d.unstartable[key]; u != nil && !u.said {
		u.hosts = append(u.hosts, h.Host)
		u.text = plan.Fold(u.hosts) + ": " + m.Cause
		if subject != "" {
			u.text = subject + " on " + plan.Fold(u.hosts) + " " + m.Cause
		}
		return
	}
	c := &complaint{text: text}
	switch {
	case j.verdict.recordComplaint(m.Status, c):
	case (m.IsNews || d.unstartable != nil) && len(d.unstartable) < maxComplaints && !j.interrupted():
		j.verdict.unsaid = append(j.verdict.unsaid, c)
	default:
		return
	}
	if d.unstartable == nil {
		d.unstartable = map[string]*unstartable{}
	}
	d.unstartable[key] = &unstartable{c, []*plan.Host{h.Host}}
}

// diagnose takes each rank's end.
func (j *Job) diagnose(exit wire.Exit) {
	d := &j.diagnosis
	d.heardOfMPI, d.unusedMPI = d.heardOfMPI || exit.Stage != pmi.NotStarted, max(d.unusedMPI, exit.UnusedMPI)
	if exit.Status.ExitStatus() == wire.StatusNotFound && exit.Stage == pmi.NotStarted && !exit.ByUs && !d.askedLibraries {
		d.askedLibraries = true
		j.tell(&wire.AskLibraries{World: exit.Proc.World})
	}
}

func (j *Job) reportWorldsOfOne() {
	if d := &j.diagnosis; d.unusedMPI != "" && !d.heardOfMPI && !j.verdict.failed {
		j.warn([]string{d.unusedMPI + " is an MPI program, but no rank has called us; if it got to MPI_Init, each rank ran as a world of one\n" +
			"hint: a wrapper or container must pass on the PMI_ and PMIX_ variables and descriptor $PMI_FD, and the library must speak PMI or PMIx"})
	}
}

// initPatience is the time between our two looks for ranks in MPI_Init.
const initPatience = 10 * time.Second

// lookAtInit asks for the stack of one rank on each host.
func (j *Job) lookAtInit() {
	if j.phase == running && !j.interrupted() && j.suspension.count == 0 {
		j.query(wire.Query{Stacks: &stacks.Options{}, OneMPIRank: true}, theInitWatch)
	}
}

func (j *Job) sawInit(report stacks.Report) {
	var hosts []string
	for _, g := range report.Groups {
		if n := len(g.Frames); n > 0 && (strings.HasPrefix(g.Frames[n-1].Function, "MPI_Init") || g.Frames[n-1].Function == "MPI_Session_init") {
			for _, m := range g.Members {
				hosts = append(hosts, m.Host)
			}
		}
	}
	j.diagnosis.looksAtInit++
	switch {
	case hosts == nil || j.phase != running:
	case j.diagnosis.looksAtInit == 1:
		j.after(initPatience, initTimer, 0)
	default:
		j.warn([]string{fmt.Sprintf("ranks on %s are still in MPI_Init after %v\nhint: the same line with --check tests the hosts, and --stat --stacks shows who is waited for",
			machines.Fold(hosts), 2*initPatience)})
	}
}
