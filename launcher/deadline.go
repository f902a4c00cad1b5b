package launcher

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/job"
	"gompiexec/launcher/process"
)

// scheduleWarning is for --signal, when the time of --timeout begins to run. It may block.
func (l *loop) scheduleWarning(began time.Time) error {
	end, known := slurmsEnd()
	if own := began.Add(l.Timeout); l.Timeout > 0 && (!known || own.Before(end)) {
		end, known = own, true
	}
	wait := time.Until(end) - l.Warning.Before
	switch {
	case !known:
		return errors.New("--signal needs --timeout, or a job of Slurm's with a time limit")
	case wait <= 0:
		return errors.New("--signal asks for a warning " + l.Warning.Before.String() + " before the end, which is less far away")
	}
	time.AfterFunc(wait, func() { l.events.Put(job.WarningDue{}) })
	return nil
}

// slurmsEnd asks the controller, as the limit may have changed since SLURM_JOB_END_TIME was set.
func slurmsEnd() (end time.Time, known bool) {
	id := os.Getenv("SLURM_JOB_ID")
	if id == "" {
		return end, false
	}
	left, _, _ := strings.Cut(strings.TrimSpace(string(process.Output("squeue", "--noheader", "--jobs", id, "--format=%L"))), "\n")
	if length, err := cmdline.ParseDuration(left); err == nil {
		return time.Now().Add(length), true
	}
	seconds, err := strconv.ParseInt(os.Getenv("SLURM_JOB_END_TIME"), 10, 64)
	return time.Unix(seconds, 0), err == nil && left == ""
}
