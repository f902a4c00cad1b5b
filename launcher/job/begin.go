package job

import (
	"cmp"
	"fmt"
	"time"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
)

// turn is the wait in a pool's queue.
type turn struct {
	standing string
	overdue  bool // --pool-wait is over, but the pool has yet to be read
}

// firstLookTime is how long even --pool-wait 0 gives a pool to be read.
const firstLookTime = 2 * time.Second

func (j *Job) begin() {
	if j.Pool == "" {
		j.prepare()
		return
	}
	j.emit(Joining)
	if j.PoolWaitIsGiven {
		j.after(j.PoolWait, turnTimer, 0)
	}
}

func (j *Job) noteStanding(standing string) {
	if j.phase != queued {
		return
	}
	if standing != j.turn.standing && j.ErrorsOnTerminal {
		j.say("waiting: " + standing)
	}
	j.turn.standing = standing
	if j.turn.overdue {
		j.turnTimedOut()
	}
}

func (j *Job) turnTimedOut() {
	switch {
	case j.phase != queued:
	case j.turn.standing == "" && !j.turn.overdue:
		j.turn.overdue = true
		j.after(firstLookTime, turnTimer, 0)
	default:
		j.fail(wire.StatusTimeout, fmt.Sprintf("no turn within %v: %s", j.PoolWait, cmp.Or(j.turn.standing, "the pool's files do not answer")))
	}
}

func (j *Job) admitted(e Finished) {
	switch {
	case j.phase != queued:
	case e.Err != nil:
		j.fail(wire.StatusUsage, e.Err.Error())
	default:
		j.prepare()
	}
}

func (j *Job) prepare() {
	j.phase = preparing
	j.emit(Preparing)
	if j.Timeout > 0 {
		j.after(j.Timeout, timeoutTimer, 0)
	}
}

func (j *Job) prepared(planner *plan.Planner) {
	if j.phase != preparing {
		return
	}
	j.phase, j.planner = running, planner
	j.warn(planner.Warnings)
	j.launches = []*launch{{Launch: planner.First, phase: described}}
	if j.ErrorsOnTerminal {
		j.after(time.Second, progressTimer, 0)
	}
}
