package transport

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/tree"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/sshconfig"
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
	// failed turns its end into a shellFailed, or nil.
	failed    func(status syscall.WaitStatus, stderr *excerpt) error
	complaint func(line string)
}

func (d *Dialer) start(ctx context.Context, c command) (*session, error) {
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
		return c.failed(status, s.stderr)
	}
	return s, nil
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

func (d *Dialer) program() string { return cmp.Or(d.Program, d.Launcher.Program()) }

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
		s, err := d.start(ctx, command{args: append(args, host.Name, "/bin/sh"), linger: time.Second,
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

func (d *Dialer) dialSystemSSH(ctx context.Context, host machines.Host, config sshconfig.Host) (wire.Link, error) {
	logins := d.logins
	if config.Proxied {
		logins = d.proxiedLogins
	}
	select {
	case logins <- struct{}{}:
		defer func() { <-logins }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	link, err := retry(ctx, d.Timeout, func() (wire.Link, error) { return d.runSSH(ctx, host, config, false) })
	if errors.Is(err, errDenied) && config.MayPrompt && canPrompt() {
		d.prompt(func() {
			if !d.promptFailed {
				link, err = d.runSSH(ctx, host, config, true)
				d.promptFailed = err != nil
			}
		})
	}
	return link, err
}

func canPrompt() bool {
	if terminal := foregroundTerminal(); terminal != nil {
		terminal.Close()
		return true
	}
	return os.Getenv("SSH_ASKPASS") != ""
}

func (d *Dialer) runSSH(ctx context.Context, host machines.Host, config sshconfig.Host, prompts bool) (wire.Link, error) {
	args := []string{"ssh"}
	if d.Launcher == wire.LaunchSSH {
		args = append([]string{d.program()}, d.Args...)
	}
	strict := "yes"
	if d.AcceptNew || config.AcceptNew {
		strict = "accept-new"
	}
	// ssh's own verdict on silence waits twice as long as ours: after an outage,
	// TCP may take as long again to resume.
	alive := sockets.ProbeInterval(d.Timeout)
	args = append(args, "-T", "-x", "-a", "-e", "none")
	for _, option := range []string{
		"StrictHostKeyChecking=" + strict, "ClearAllForwardings=yes", "RemoteCommand=none",
		"BatchMode=" + map[bool]string{true: "no", false: "yes"}[prompts],
		"ServerAliveInterval=" + strconv.Itoa(int(alive.Seconds())), "ServerAliveCountMax=" + strconv.Itoa(int(2*d.Timeout/alive)+1),
		"ConnectTimeout=" + strconv.Itoa(int(cmp.Or(config.ConnectTimeout, d.Timeout).Seconds())+1),
	} {
		args = append(args, "-o", option)
	}
	if host.Login != "" {
		args = append(args, "-l", host.Login)
	}
	if host.Port != 0 {
		args = append(args, "-p", strconv.Itoa(host.Port))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	s, greeting, err := d.bootstrap(ctx, cancel, host.Name, func(ctx context.Context, script string) (*session, error) {
		return d.start(ctx, command{args: slices.Concat(args, []string{"--", host.Name, forLoginShell(script)}), prompts: prompts,
			failed: func(status syscall.WaitStatus, stderr *excerpt) error { return sshFailure(host.Name, status, stderr) }})
	}, modeSSH)
	if err != nil {
		cancel(err)
		return nil, err
	}
	// Without a proxy or NAT in between, the socket that the agent sees is ssh's.
	if client, server, ok := parseConnection(greeting); ok {
		go d.watch(ctx, cancel, client, server, func() {})
	}
	return d.withBypass(ctx, host.Name, wire.NewLink(agentStream{ctx, s}), greeting), nil
}

var errDenied = errors.New("cannot log in: permission denied\nhint: ssh HOST must work")

// sshFailure quotes ssh, without the host's name, so that hosts with one cause
// make one message.
func sshFailure(host string, status syscall.WaitStatus, stderr *excerpt) error {
	const ownFailure = 255
	if status.ExitStatus() != ownFailure {
		return nil
	}
	switch text := stderr.String(); {
	case strings.Contains(text, "IDENTIFICATION HAS CHANGED"):
		return errChangedKey
	case strings.Contains(text, "Host key verification failed"):
		return errUnknownKey
	case strings.Contains(text, "Permission denied ("):
		return shellFailed{errDenied}
	case strings.Contains(text, "kex_exchange_identification") && !strings.Contains(text, "open failed") && !strings.Contains(text, "ssh: "):
		return shellFailed{errDropped}
	default:
		for line := range strings.Lines(text) {
			if strings.HasPrefix(line, "ssh: ") || strings.Contains(line, "open failed") {
				return shellFailed{errors.New(strings.ReplaceAll(strings.TrimSpace(line), " "+host, " HOST"))}
			}
		}
		return shellFailed{errors.New(noAnswer(stderr.lastLine()).Error())}
	}
}
