package job

import (
	"fmt"
	"strings"
	"time"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
)

// With --restarts, an attempt that has failed ends as any job does, up to where all its hosts are
// done or lost. The job then forgets it, and is preparing again.

// attempts is what a job remembers of those.
type attempts struct {
	number     int
	quick      int     // failures in a row, each soon after its start
	earlierCPU float64 // seconds
	tasks      int     // that launches have begun, and whose ends would confuse the next attempt
	isFinal    bool    // this attempt is the last, whatever becomes of it
	isSteady   bool    // this attempt has run for a while
	recovery   Recover // for when the pause is over
}

const (
	steadyTime = 10 * time.Second
	maxPause   = time.Minute
)

func (j *Job) mayRestart() bool {
	a := &j.attempts
	return a.number < j.Restarts && j.verdict.status != 0 && !a.isFinal && j.ending.pressure == patient && (len(j.worlds) > 0 || a.number > 0)
}

func (j *Job) restart() {
	a := &j.attempts
	pause := time.Duration(0)
	a.quick++
	if a.isSteady {
		a.quick = 0
	}
	if a.quick > 1 {
		pause = min(time.Second<<min(a.quick-2, 10), maxPause)
	}
	a.number++
	j.sayRestart(pause)
	for _, w := range j.worlds {
		if w.phase != retired {
			j.emit(Retire{w.ID})
		}
	}
	a.recovery = Recover{Attempt: a.number, Planner: j.planner}
	for _, h := range j.hosts.byID {
		if h.phase == lost {
			a.recovery.Lost = append(a.recovery.Lost, LostHost{h.Host, h.used, h.lossCause != "" || h.isMute})
		}
	}
	a.earlierCPU, a.isSteady = a.earlierCPU+j.statistics.final.CPUSeconds(), false
	j.beginAttempt()
	j.phase = preparing
	j.emit(Dismiss{})
	if pause == 0 {
		j.emit(a.recovery)
	} else {
		j.after(pause, pauseTimer, 0)
	}
}

// sayRestart adds to the line about the failure, unless that has been said.
func (j *Job) sayRestart(pause time.Duration) {
	news := fmt.Sprintf("restart %d of %d", j.attempts.number, j.Restarts)
	if pause > 0 {
		news += " in " + pause.String()
	}
	first := len(j.effects)
	j.verdict.due, j.backtraces.due = true, true
	j.announce()
	if len(j.effects) > first {
		line, rest, hasRest := strings.Cut(j.effects[first].(Say).Text, "\n")
		line += "; " + news
		if hasRest {
			line += "\n" + rest
		}
		j.effects[first] = Say{line}
	} else {
		j.say(news)
	}
	j.showBacktraces()
	j.sumUpRemains()
}

// LostHost is one that an attempt has lost.
type LostHost struct {
	*plan.Host
	HadRanks  bool
	IsToBlame bool // else it was behind one that is
}

// warnRanks is for --signal. Another attempt would have no time, and no warning.
func (j *Job) warnRanks() {
	j.attempts.isFinal = true
	if j.phase <= running && !j.interrupted() {
		j.tell(&wire.Signal{Signal: j.Warning.Signal})
	}
}
