package launcher

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/apinfo"
	"gompiexec/fairshare"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/fleet"
	"gompiexec/launcher/process"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/view"
	"gompiexec/launcher/wire"
)

// Run does what the request asks, and returns the exit status. It has said on
// stderr all that there is to say.
func Run(request *cmdline.Request) int {
	if request.Umask != nil {
		unix.Umask(*request.Umask)
	}
	var err error
	switch request.Mode {
	case cmdline.Launch, cmdline.DryRun, cmdline.ShowTopology:
		if request.Singleton != 0 {
			return runForSingleton(request)
		}
		return runJob(request, nil)
	case cmdline.RunSweep:
		err = runSweep(request)
	case cmdline.Check:
		err = runCheck(request)
	case cmdline.PrintText:
		err = write(request.Text)
	case cmdline.ShowApinfo:
		err = showApinfo(request.Path, request.JSON)
	case cmdline.Stat:
		var launch *cmdline.Request
		if launch, err = errand(&request.Stat); launch != nil {
			return runJob(launch, nil)
		} else if err == nil {
			err = stat(request)
		}
	case cmdline.Shares, cmdline.ImportUsage:
		err = managePool(request)
	case cmdline.StopWarm:
		err = fleet.StopWarm()
	}
	if err != nil {
		Complain(err)
		return statusOf(err)
	}
	return 0
}

// Complain prints an error of ours.
func Complain(err error) { fmt.Fprint(os.Stderr, streams.Message(err.Error())) }

func write(text string) error {
	_, err := os.Stdout.WriteString(text)
	return writeError(err)
}

func showApinfo(path string, asJSON bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	job, err := apinfo.Decode(file)
	switch {
	case err != nil:
		return statusError{fmt.Errorf("%s is not a sound apinfo file: %w", path, err), wire.StatusFailure}
	case asJSON:
		return writeError(view.JSON(os.Stdout, job))
	}
	return writeError(view.Apinfo(os.Stdout, job))
}

func managePool(request *cmdline.Request) error {
	pool, err := fairshare.Open(request.Pool, process.UserNames())
	if err != nil {
		return err
	}
	if request.Mode == cmdline.ImportUsage {
		return pool.Import(request.Path)
	}
	state, err := pool.Look()
	if err != nil {
		return err
	}
	if request.JSON {
		err = writeError(view.JSON(os.Stdout, state.Tree.Nodes()))
	} else {
		err = write(state.Draw(time.Now()))
	}
	if damage := errors.Join(slices.Concat(slices.Collect(maps.Values(state.Damaged))...)...); damage != nil {
		return statusError{damage, wire.StatusFailure}
	}
	return err
}

// statusError is an error with an exit status. Others are errors of usage.
type statusError struct {
	error
	status int
}

func statusOf(err error) int {
	own := statusError{status: wire.StatusUsage}
	errors.As(err, &own)
	return own.status
}
