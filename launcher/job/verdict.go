package job

import (
	"time"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// verdict is the job's status, which is that of its first failure, and what we have to
// say of failures.
type verdict struct {
	*outbox
	failed bool
	status int

	due       bool         // it is time to go through what is unsaid
	unsaid    []*complaint // in order
	lostHosts plan.Causes
	further   int // failures of ranks after the first
	revisable map[pmi.Proc]*complaint
}

// complaint is a line of ours about a failure. One about a rank waits for that rank's own
// error text.
type complaint struct {
	text       string
	about      *pmi.Proc
	host       *host
	setsStatus bool

	asked, heard, said bool
}

const (
	// complaintDelay is time for the job to end, so that all output comes before our line.
	complaintDelay = time.Second
	// maxComplaints is how many ranks we name for one kind of trouble.
	maxComplaints = 20
)

// record remembers the first cause, and reports whether this is it.
func (v *verdict) record(status int, cause string) bool {
	return v.recordComplaint(status, &complaint{text: cause})
}

func (v *verdict) recordComplaint(status int, c *complaint) bool {
	if v.failed {
		return false
	}
	v.failed, v.status, c.setsStatus = true, status, true
	v.unsaid = append(v.unsaid, c)
	v.after(complaintDelay, complaintTimer, 0)
	return true
}

// addFurther is for a job that keeps going.
func (v *verdict) addFurther(c *complaint) {
	v.further++
	if v.further == maxComplaints {
		c = &complaint{text: "more ranks have failed; -print-all-exitcodes lists them all"}
	}
	if v.further <= maxComplaints {
		v.unsaid, v.due = append(v.unsaid, c), true
	}
}

func (v *verdict) addLost(h *plan.Host, cause string) {
	if !v.lostHosts.Any() {
		v.after(complaintDelay, complaintTimer, 0)
	}
	v.lostHosts.Add(h, cause)
}

// mayRevise takes a complaint that stands only until we know more of its rank.
func (v *verdict) mayRevise(c *complaint) {
	if v.revisable == nil {
		v.revisable = map[pmi.Proc]*complaint{}
	}
	v.revisable[*c.about] = c
}

func (v *verdict) revise(p pmi.Proc, status int, text string) {
	c := v.revisable[p]
	if c == nil {
		return
	}
	delete(v.revisable, p)
	if c.setsStatus {
		v.status = status
	}
	c.text = text
	if c.said && status != wire.StatusFailure {
		v.say(text)
	}
}

func (v *verdict) heardFrom(p pmi.Proc, explanation string) {
	for _, c := range v.unsaid {
		if c.about != nil && *c.about == p {
			c.heard, v.due = true, true
			if v.revisable[p] == c {
				c.text += explanation
			}
		}
	}
}

func (v *verdict) stopWaitingFor(id wire.HostID) {
	for _, c := range v.unsaid {
		v.due = v.due || c.asked && c.host.ID == id
	}
}

// announce says the complaints whose turn has come, and asks for the others' last words.
func (j *Job) announce() {
	v := &j.verdict
	if !v.due && j.phase < reporting {
		return
	}
	v.due = false
	waits := func(c *complaint) bool { return c.about != nil && !c.heard && c.host.phase == working }
	for _, c := range v.unsaid {
		if waits(c) && !c.asked {
			c.asked = true
			v.send([]wire.HostID{c.host.ID}, &wire.AskLastWords{Proc: *c.about})
		}
	}
	for ; len(v.unsaid) > 0 && !waits(v.unsaid[0]); v.unsaid = v.unsaid[1:] {
		c := v.unsaid[0]
		c.said = true
		if c.text != "" {
			v.say(c.text)
		}
	}
	for _, message := range v.lostHosts.Take() {
		v.say(message)
	}
}
