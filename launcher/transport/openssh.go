package transport

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/sshconfig"
)

// The system's ssh is for the hosts that the built-in client cannot reach.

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
	// It too earns a penalty each time that it tries keys where a password is needed.
	unprompted, mayPrompt := newAttempt(config, nil), config.MayPrompt && canPrompt()
	var link wire.Link
	err := errDenied
	if !mayPrompt || !unprompted.wasRefused() {
		link, err = retry(ctx, d.Timeout, func() (wire.Link, error) { return d.runSSH(ctx, host, config, false) })
		if errors.Is(err, errDenied) && mayPrompt {
			unprompted.remember(shortRefusal)
		}
	}
	if errors.Is(err, errDenied) && mayPrompt {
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

func (d *Dialer) runSSH(outer context.Context, host machines.Host, config sshconfig.Host, prompts bool) (wire.Link, error) {
	args := []string{"ssh"}
	if d.Launcher == wire.LaunchSSH {
		args = append([]string{d.program()}, d.Args...)
	}
	isOld, strict := d.oldSSH.Load(), "yes"
	switch {
	case !d.AcceptNew && !config.AcceptNew:
	case !isOld:
		strict = "accept-new"
	case d.hasNoKeyOnFile(outer, config): // so there is none that could have changed
		strict = "no"
	}
	if !isOld {
		args = append(args, "-o", "RemoteCommand=none")
	}
	// ssh's own verdict on silence waits twice as long as ours: after an outage,
	// TCP may take as long again to resume.
	alive := sockets.ProbeInterval(d.Timeout)
	args = append(args, "-T", "-x", "-a", "-e", "none")
	for _, option := range []string{
		"StrictHostKeyChecking=" + strict, "ClearAllForwardings=yes",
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
	ctx, cancel := context.WithCancelCause(outer)
	s, greeting, err := d.bootstrap(ctx, cancel, host.Name, func(ctx context.Context, script string) (*session, error) {
		return d.run(ctx, command{args: slices.Concat(args, []string{"--", host.Name, forLoginShell(script)}), prompts: prompts,
			failed: func(status syscall.WaitStatus, stderr *excerpt) error { return sshFailure(host.Name, status, stderr) }})
	}, modeSSH)
	if err != nil {
		cancel(err)
		if errors.Is(err, errOldSSH) && !isOld {
			d.oldSSH.Store(true)
			return d.runSSH(outer, host, config, prompts)
		}
		return nil, err
	}
	// Without a proxy or NAT in between, the socket that the agent sees is ssh's.
	if client, server, ok := parseConnection(greeting); ok {
		go d.watch(ctx, cancel, client, server, func() {})
	}
	return d.withBypass(ctx, host.Name, wire.NewLink(agentStream{ctx, s}), greeting), nil
}

var (
	errDenied = errors.New("cannot log in: permission denied\nhint: ssh HOST must work")
	// OpenSSH got RemoteCommand and accept-new in 7.6.
	errOldSSH = errors.New("ssh does not know RemoteCommand")
)

// sshFailure quotes ssh, without the host's name, so that hosts with one cause
// make one message.
func sshFailure(host string, status syscall.WaitStatus, stderr *excerpt) error {
	const ownFailure = 255
	if status.ExitStatus() != ownFailure {
		return nil
	}
	switch text := stderr.String(); {
	case strings.Contains(text, "Bad configuration option: remotecommand"):
		return errOldSSH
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
