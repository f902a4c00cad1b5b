package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// PBS starts a task on a host through pbs_tmrsh or, in Torque, pbsdsh. The task gets no
// stdin and none of our variables, and its output goes to the job's files (start_process
// in either's start_exec.c). So its agent calls back (callback.go). What proves it ours is
// the job's cookie, which PBS gives to every task, and itself takes as that proof.

const cookieVariable = "PBS_JOBCOOKIE"

// pbsTask is a batchShell for one host.
type pbsTask struct {
	*Dialer
	host      machines.Host
	reception func() (*reception, error)
}

var errNoCallBack = noAnswer("the agent that PBS started did not call back\n" +
	"hint: the job's error file may say why; --port-range chooses the ports, and -launcher ssh needs none")

// start ends the remote shell once the agent has called. The task runs on.
func (t *pbsTask) start(ctx context.Context, script startScript, secret string) (map[string]string, error) {
	reception, err := t.reception()
	if err != nil {
		return nil, err
	}
	select {
	case t.logins <- struct{}{}:
		defer func() { <-t.logins }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	mode, called := reception.expect(ctx, t.host.Name, secret)
	args := append([]string{t.program()}, t.Args...)
	if filepath.Base(args[0]) == "pbsdsh" {
		args = append(args, "-h")
	}
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer t.limit(cancel, "PBS started no agent within %v\nhint: -launcher ssh does without it")()
	shell, err := t.run(running, command{args: append(args, t.host.Name, "/bin/sh", "-c", withOurFileLimit(script(mode))), failed: t.failure})
	if err != nil {
		return nil, err
	}
	go func() { cancel(cmp.Or(shell.wait(), error(errNoCallBack))) }()
	select {
	case address := <-called:
		return map[string]string{strings.ToLower(t.host.Name): address}, nil
	case <-running.Done():
		return nil, context.Cause(running)
	}
}

// failure tells the shell's own from its task's, of which it says at most the status.
func (t *pbsTask) failure(_ syscall.WaitStatus, stderr *excerpt) error {
	if line := stderr.lastLine(); line != "" && !strings.Contains(line, " exit status ") {
		return shellFailed{errors.New(strings.ReplaceAll(line, t.host.Name, "HOST"))}
	}
	return nil
}

// senders first tries our own cache, as hosts mostly share their home. SSH is only for the
// copy: the agent still starts as a task, inside the job's accounting.
func (t *pbsTask) senders() []func(context.Context) error {
	here := func(ctx context.Context, script string) (*session, error) {
		return t.run(ctx, command{args: []string{"/bin/sh", "-c", script}})
	}
	return []func(context.Context) error{
		func(ctx context.Context) (err error) {
			t.firstCopy.Do(func() {
				for _, b := range append(otherBuilds(), ownBuild()) {
					b.platform = ownBuild().platform // whichever it is for
					_, err = installBuild(ctx, here, 1, b)
				}
			})
			return err
		},
		func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			ssh := NewDialer(wire.Access{Launcher: wire.LaunchSSH, AcceptNew: t.AcceptNew, Timeout: t.Timeout}, nil)
			link, err := ssh.dialSSH(ctx, t.host)
			if err != nil {
				return fmt.Errorf("%w\nif it lacks this gompiexec, install it there at the same path, as SSH cannot send it: %w", errNoCallBack, err)
			}
			link.Close()
			return nil
		},
	}
}
