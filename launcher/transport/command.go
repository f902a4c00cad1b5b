package transport

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/tree"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// command is a local program that runs something on other hosts.
type command struct {
	args []string
	env  []string
	// prompts keeps it on our terminal. Others get a session of their own, out
	// of reach of Ctrl-C: the connection must outlive the ranks.
	prompts bool
	// linger is how long it may take to end by itself once we are done.
	linger time.Duration
	// failed, if not nil, turns its end into a shellFailed, or nil.
	failed    func(status syscall.WaitStatus, stderr *excerpt) error
	complaint func(line string)
}

func (d *Dialer) run(ctx context.Context, c command) (*session, error) {
	path, err := exec.LookPath(c.args[0])
	if err != nil {
		return nil, shellFailed{fmt.Errorf("cannot run %s: %w", c.args[0], errors.Unwrap(err))}
	}
	if c.prompts {
		path, c.args = "/bin/sh", slices.Concat([]string{"sh", "-c", `trap "" HUP INT TERM TSTP; exec "$@"`, "sh", path}, c.args[1:])
	}
	var ours [3]*os.File
	spec := &process.Spec{Path: path, Args: c.args, Env: c.env, Sys: syscall.SysProcAttr{Setsid: !c.prompts}}
	if spec.Env == nil {
		spec.Env = os.Environ()
	}
	for i := range ours {
		var theirs int
		if ours[i], theirs, err = process.Pipe(i == unix.Stdin); err != nil {
			return nil, err
		}
		defer unix.Close(theirs)
		spec.Files = append(spec.Files, uintptr(theirs))
	}
	var status syscall.WaitStatus
	ended := make(chan struct{})
	spec.Changed = func(s syscall.WaitStatus, _ *syscall.Rusage) {
		if !s.Stopped() {
			status = s
			close(ended)
		}
	}
	pid, err := process.Start(spec)
	if err != nil {
		return nil, shellFailed{fmt.Errorf("cannot run %s: %w", path, err)}
	}
	d.hasChildren.Store(true)
	d.children.Go(func() {
		<-ctx.Done()
		ours[0].Close()
		stop(pid, ended, c.linger)
		ours[1].Close()
		ours[2].Close()
	})
	s := &session{stdin: ours[0], stdout: bufio.NewReader(ours[1]), stderr: newExcerpt(ours[2], c.complaint)}
	s.wait = func() error {
		<-ended
		if c.failed == nil {
			return nil
		}
		return c.failed(status, s.stderr)
	}
	return s, nil
}

// output returns what a program prints, which is nothing if it fails.
func (d *Dialer) output(ctx context.Context, args ...string) (text string) {
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	s, err := d.run(ctx, command{args: args})
	if err != nil {
		return ""
	}
	printed, _ := io.ReadAll(s.stdout)
	return string(printed)
}

// stop ends a program whose stdin has been closed, unless it ends by itself in time.
func stop(pid int, ended <-chan struct{}, linger time.Duration) {
	endsWithin := func(limit time.Duration) bool {
		select {
		case <-ended:
			return true
		case <-time.After(limit):
			return false
		}
	}
	switch {
	case endsWithin(linger):
	case tree.Listens(pid): // an ssh master, which ends once nobody else uses it
		endsWithin(200 * time.Millisecond)
	default:
		_ = unix.Kill(pid, unix.SIGKILL)
		<-ended
		tree.KillGroup(pid) // a proxy command, say
	}
}

func (d *Dialer) program() string { return cmp.Or(d.Program, d.Launcher.Programs()[0]) }

// dialRemoteShell runs PROGRAM ARGS HOST /bin/sh. The script goes to its stdin,
// since some such programs pass their arguments through a shell and some do not.
func (d *Dialer) dialRemoteShell(ctx context.Context, host machines.Host) (wire.Link, error) {
	args := append([]string{d.program()}, d.Args...)
	if d.Launcher == wire.LaunchSGE && !slices.Contains(args, "-inherit") {
		args = append(args, "-inherit")
	}
	if host.Login != "" {
		args = append(args, "-l", host.Login)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	s, _, err := d.bootstrap(ctx, cancel, host.Name, func(ctx context.Context, script string) (*session, error) {
		s, err := d.run(ctx, command{args: append(args, host.Name, "/bin/sh"), linger: time.Second,
			failed: func(status syscall.WaitStatus, stderr *excerpt) error { return sshFailure(host.Name, status, stderr) }})
		if err == nil {
			_, _ = fmt.Fprintln(s.stdin, script) // if it has ended, its stderr says why
		}
		return s, err
	}, modePipe)
	if err != nil {
		cancel(err)
		return nil, err
	}
	return wire.NewLink(agentStream{ctx, s}), nil
}
