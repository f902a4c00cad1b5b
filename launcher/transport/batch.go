package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"
	"sync"

	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// A batch system's remote shell cannot carry a link: srun has one stdin and stdout for all
// its hosts, and PBS's have none. So it only starts agents. Each listens on a port, says
// which, and waits for one call with a secret, from the launcher or a relay (waiting.go).
// No secret is ever on a command line.

// batchShell starts agents on some hosts, which it takes all at once.
type batchShell interface {
	// start returns where each listens, by its host's name in lower case. It fails with
	// noAnswer if the script does.
	start(ctx context.Context, script startScript, secret string) (addresses map[string]string, err error)
	// senders returns the ways to get the hosts a build, best first.
	senders() []func(context.Context) error
}

// Prepare readies hosts for Dial. If a batch system is to start their agents, it returns
// once that has succeeded or failed; else at once.
func (d *Dialer) Prepare(ctx context.Context, targets []*wire.Target) {
	if !d.Launcher.StartsWaitingAgents() {
		return
	}
	groups := map[string][]*wire.Target{}
	for _, target := range targets {
		if target.Waiting != nil || !d.reaches(target.Host) {
			continue
		}
		d.explain(target.Name, "through "+filepath.Base(d.program()))
		group := target.Name
		if d.Launcher == wire.LaunchSlurm {
			group = d.Allocated[strings.ToLower(target.Name)]
		}
		groups[group] = append(groups[group], target)
	}
	reception := sync.OnceValues(d.openReception)
	var starting sync.WaitGroup
	for group, targets := range groups {
		starting.Go(func() {
			if d.Launcher == wire.LaunchSlurm {
				d.startWaiting(ctx, d.newStep(ctx, group, namesOf(targets)), targets)
			} else {
				d.startWaiting(ctx, &pbsTask{d, targets[0].Host, reception}, targets)
			}
		})
	}
	starting.Wait()
	if d.Launcher != wire.LaunchSlurm && len(groups) > 0 {
		if r, err := reception(); err == nil {
			r.close()
		}
	}
}

func namesOf(targets []*wire.Target) (names []string) {
	for _, target := range targets {
		names = append(names, target.Name)
	}
	return names
}

// startWaiting first sends the hosts a build, if one of them lacks it.
func (d *Dialer) startWaiting(ctx context.Context, shell batchShell, targets []*wire.Target) {
	secret := rand.Text()
	addresses, err := shell.start(ctx, onOurPlatform, secret)
	if errors.As(err, new(noAnswer)) {
		addresses, err = shell.start(ctx, onAnyPlatform, secret)
	}
	for _, send := range shell.senders() {
		if !errors.As(err, new(noAnswer)) {
			break
		}
		d.explain(machines.Fold(namesOf(targets)), "sending this build of gompiexec")
		if failure := send(ctx); failure != nil {
			err = noAnswer(failure.Error())
		} else {
			addresses, err = shell.start(ctx, onAnyPlatform, secret)
		}
	}
	for _, target := range targets {
		target.Waiting = &wire.WaitingAgent{Address: addresses[strings.ToLower(target.Name)], Secret: secret}
		if err != nil {
			target.Waiting.Failure = err.Error()
		}
	}
}
