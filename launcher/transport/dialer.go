// Package transport starts an agent on a host, and yields a link to it: through
// the built-in SSH client, the system's ssh, another remote shell, or a batch system.
package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/sshconfig"
)

// ErrLocal is the answer for this host, whose agent the caller runs itself.
var ErrLocal = errors.New("it is this host")

// Dialer reaches hosts. Its links last until the context of Dial ends.
type Dialer struct {
	wire.Access
	explain  func(host, how string)
	attended bool

	config    func() *sshconfig.Config
	account   func() *user.User
	addresses func() []netip.Addr
	keys      keyring
	known     knownHosts
	firstCopy sync.Once
	clients   clients
	oldSSH    atomic.Bool

	nodeAddresses struct {
		sync.Once
		byName map[string]string
	}

	logins, proxiedLogins chan struct{} // the programs that are logging in
	prompting             sync.Mutex
	prompts               atomic.Int64 // odd during one
	promptFailed          bool

	children    sync.WaitGroup
	hasChildren atomic.Bool
}

// NewDialer returns a Dialer that tells explain how it reaches each host.
// Without explain it acts for no user who is present, and never prompts.
func NewDialer(access wire.Access, explain func(host, how string)) *Dialer {
	// By default, sshd on a jump host starts to drop logins beyond ten at a time.
	d := &Dialer{Access: access, explain: explain, logins: make(chan struct{}, 64), proxiedLogins: make(chan struct{}, 8)}
	d.attended = explain != nil
	if !d.attended {
		d.explain = func(string, string) {}
	}
	d.account = sync.OnceValue(currentUser)
	d.addresses = sync.OnceValue(ownAddresses)
	d.config = sync.OnceValue(func() *sshconfig.Config {
		me := d.account()
		return sshconfig.Load(me.HomeDir, me.Username, filepath.Join(me.HomeDir, ".ssh", "config"), "/etc/ssh/ssh_config")
	})
	return d
}

func currentUser() *user.User {
	me, err := user.Current()
	if err != nil {
		me = &user.User{Username: os.Getenv("LOGNAME")}
	}
	// ssh pays no heed to $HOME, so a script may have moved that for other ends.
	if _, err := os.Stat(os.Getenv("HOME") + "/.ssh"); err == nil || me.HomeDir == "" {
		me.HomeDir = os.Getenv("HOME")
	}
	return me
}

func ownAddresses() (own []netip.Addr) {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// reaches reports whether the launcher applies to a host. Others get SSH.
func (d *Dialer) reaches(host machines.Host) bool {
	_, allocated := d.Allocated[strings.ToLower(host.Name)]
	return allocated || d.Allocated == nil
}

// Delegate reports whether an agent could reach the host in our place, and adds
// to the target what it needs for that.
func (d *Dialer) Delegate(target *wire.Target) bool {
	switch {
	case target.Waiting != nil:
		return target.Waiting.Failure == ""
	case target.Delegated != nil:
		return true
	}
	if d.Launcher != wire.LaunchSSH || d.Program != "" || len(d.Args) > 0 || d.namesThisHost(target.Host) {
		return false
	}
	config := d.config().For(target.Name, target.Login, target.Port)
	if config.Obstacle != "" {
		return false
	}
	check, err := d.checker(context.Background(), config, false)
	if err != nil {
		return false
	}
	if keys := check.plainKeys(); keys != nil {
		target.Delegated = &wire.Delegation{Config: config, HostKeys: keys}
	}
	return target.Delegated != nil
}

// RunsPrograms reports whether there has been a process for Wait to wait for.
func (d *Dialer) RunsPrograms() bool { return d.hasChildren.Load() }

// Wait returns once the context has ended and every process of ours is gone.
func (d *Dialer) Wait() { d.children.Wait() }

// Place is equal for targets that lead to the same account in the same way.
func (d *Dialer) Place(t wire.Target) string {
	config := d.config().For(t.Name, t.Login, t.Port)
	return fmt.Sprintf("%q %q %q %q %q", strings.ToLower(t.Name), config.Name, config.User, config.Port, config.Obstacle)
}

// IsLocal reports, with no look-up, whether Dial is sure to answer ErrLocal.
func (d *Dialer) IsLocal(t wire.Target) bool {
	return d.Launcher == wire.LaunchFork || d.namesThisHost(t.Host) && (d.Launcher != wire.LaunchSlurm || !d.reaches(t.Host))
}

// Dial starts an agent on a host, and returns a link to it.
func (d *Dialer) Dial(ctx context.Context, target wire.Target) (wire.Link, error) {
	switch host := target.Host; {
	case target.Waiting != nil:
		return d.dialWaiting(ctx, target.Waiting)
	case target.Delegated != nil:
		return d.dialDelegated(ctx, target)
	case d.IsLocal(target):
		return nil, ErrLocal
	case d.reaches(host) && filepath.Base(d.program()) != "ssh":
		d.explain(host.Name, "through "+d.program())
		return d.dialRemoteShell(ctx, host)
	default:
		return d.dialSSH(ctx, host)
	}
}

// dialDelegated logs in with this host's own keys, where the launcher would have.
func (d *Dialer) dialDelegated(ctx context.Context, target wire.Target) (wire.Link, error) {
	config := target.Delegated.Config
	own := d.config().For(target.Name, config.User, 0)
	config.IdentityFiles, config.CertificateFiles, config.AgentSocket = own.IdentityFiles, own.CertificateFiles, own.AgentSocket
	config.MayPrompt = false
	return d.dialBuiltIn(ctx, target.Name, config, pinnedCheck(config, target.Delegated.HostKeys))
}

func (d *Dialer) dialSSH(ctx context.Context, host machines.Host) (wire.Link, error) {
	host.Name = d.nodeAddress(ctx, host)
	config := d.config().For(host.Name, host.Login, host.Port)
	config.MayPrompt = config.MayPrompt && d.attended
	reason := config.Obstacle
	if d.Launcher == wire.LaunchSSH && (d.Program != "" || len(d.Args) > 0) {
		reason = "its program or arguments were given"
	}
	var builtInErr error
	if reason == "" {
		link, err := d.dialBuiltIn(ctx, host.Name, config, nil)
		if !errors.As(err, new(sshMayManage)) {
			return link, err
		}
		builtInErr = err
		reason, _, _ = strings.Cut(err.Error(), "\n")
	} else if !config.Proxied {
		if addresses, _ := resolve(ctx, config); d.isThisHost(config, addresses) {
			return nil, ErrLocal
		}
	}
	d.explain(host.Name, "through the system's ssh, because "+reason)
	link, err := d.dialSystemSSH(ctx, host, config)
	var refusal refused
	wasRefused := errors.As(builtInErr, &refusal)
	switch {
	case err == nil && refusal.attempt != "":
		refusal.attempt.remember(longRefusal)
	case wasRefused && !errors.Is(err, errDenied) && !errors.Is(err, exec.ErrNotFound): // ssh knows of a worse cause
	case builtInErr != nil && errors.As(err, new(shellFailed)):
		return nil, builtInErr
	}
	return link, err
}

// namesThisHost needs no look-up, which keeps a launch on this host quick.
func (d *Dialer) namesThisHost(host machines.Host) bool {
	if host.Port != 0 || host.Login != "" && host.Login != d.account().Username {
		return false
	}
	if strings.EqualFold(host.Name, "localhost") {
		return true
	}
	own, _ := os.Hostname()
	short, _, _ := strings.Cut(own, ".")
	return strings.EqualFold(host.Name, own) || strings.EqualFold(host.Name, short)
}

func (d *Dialer) isThisHost(config sshconfig.Host, addresses []netip.Addr) bool {
	return config.Port == "22" && config.User == d.account().Username && slices.ContainsFunc(addresses, func(a netip.Addr) bool {
		return a.IsLoopback() || slices.Contains(d.addresses(), a)
	})
}

// IsThisHost reports whether a host is this one, without contacting it.
func (d *Dialer) IsThisHost(ctx context.Context, host machines.Host) bool {
	if d.namesThisHost(host) {
		return true
	}
	config := d.config().For(host.Name, host.Login, host.Port)
	addresses, _ := resolve(ctx, config)
	return !config.Proxied && d.isThisHost(config, addresses)
}

func resolve(ctx context.Context, config sshconfig.Host) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(config.Name); err == nil {
		return []netip.Addr{address}, nil // a look-up would lose its zone
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip"+strings.TrimPrefix(config.Network, "tcp"), config.Name)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses, err
}

// retry repeats a login that the server dropped before it spoke, as sshd does
// beyond MaxStartups when many launches run at once.
func retry[T any](ctx context.Context, limit time.Duration, login func() (T, error)) (T, error) {
	deadline := time.Now().Add(min(limit, 5*time.Second))
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		result, err := login()
		if !errors.Is(err, errDropped) || time.Now().After(deadline) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(pause/2 + rand.N(pause)):
		}
	}
}

var errDropped = errors.New("the SSH server closed the connection before the login\nhint: it may be overloaded (MaxStartups), or may not admit this host")
