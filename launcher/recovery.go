package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"gompiexec/launcher/fleet"
	"gompiexec/launcher/job"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// recoverHosts prepares another attempt. No rank of the last may still run, so each lost host has to confirm
// that after a new login, or else be given the time in which its agent ends them by itself.
func (l *loop) recoverHosts(e job.Recover) (*plan.Planner, error) {
	l.rewindInput()
	var news []string
	replaced, back := make([]bool, len(e.Lost)), make([]bool, len(e.Lost))
	for i, h := range e.Lost {
		if h.IsToBlame {
			replaced[i] = l.replace(e.Planner, h.Host, &news)
		}
	}
	// Its silence may have begun as late as we noticed ours.
	limit := l.Access.Timeout + l.Access.Timeout/10 + 3*time.Second
	ctx, cancel := context.WithTimeout(l.stopping, limit)
	defer cancel()
	var waiting sync.WaitGroup
	for i, h := range e.Lost {
		if h.HadRanks || !replaced[i] {
			waiting.Go(func() { back[i] = l.awaitHost(ctx, e, h.Host) })
		}
	}
	slow := time.AfterFunc(2*time.Second, func() {
		l.events.Put(job.Noted{Text: fmt.Sprintf("waiting up to %v for the lost hosts to answer, or else to end their ranks", limit.Round(time.Second))})
	})
	waiting.Wait()
	slow.Stop()
	var gone []*plan.Host
	for i, h := range e.Lost {
		if !back[i] && !replaced[i] && e.Planner.RanksOn(h.Host) > 0 && !l.replace(e.Planner, h.Host, &news) {
			gone = append(gone, h.Host)
		}
	}
	if gone != nil {
		return nil, errors.New(plan.Fold(gone) + " did not come back, and there is no spare\nhint: name more hosts than the ranks need, or raise --host-timeout")
	}
	if news != nil {
		l.events.Put(job.Noted{Text: strings.Join(news, "; ")})
	}
	return l.newPlanner()
}

// replace reports whether a host is no longer needed.
func (l *loop) replace(p *plan.Planner, lost *plan.Host, news *[]string) bool {
	ranks := p.RanksOn(lost)
	if ranks == 0 { // only a spawn had it
		return true
	}
	spare, found := p.Spare(ranks)
	if l.pool != nil {
		spare, found = l.pool.takeSpare(l.Request, ranks, func(h machines.Host) bool {
			return l.replacements.IsTaken(h) || slices.ContainsFunc(l.pool.hosts, func(own machines.Host) bool { return own.Key() == h.Key() })
		})
	} else if l.swept != nil {
		spare, found = l.findSpare(lost.Host)
	}
	if found {
		l.replacements.Replace(lost.Host, spare)
		*news = append(*news, spare.Name+" replaces "+lost.Label())
	}
	return found
}

// awaitHost logs in again and again, and reports whether the host has cleared the last attempt away.
func (l *loop) awaitHost(ctx context.Context, e job.Recover, h *plan.Host) bool {
	for pause := 100 * time.Millisecond; !l.sweepHost(ctx, e, h); pause = min(2*pause, 5*time.Second) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
	return true
}

func (l *loop) sweepHost(ctx context.Context, e job.Recover, h *plan.Host) bool {
	messages := make(chan wire.Message, 16)
	f := fleet.New(fleet.Config{
		Access: l.accessOf(e.Planner), Dialer: l.dialer, Local: l.serveHere(false),
		Up: func(frame wire.Frame) {
			select {
			case messages <- frame.Message:
			default:
			}
		},
	})
	defer func() { go f.Close() }()
	f.Connect([]wire.Target{{ID: h.ID, Host: h.Host}})
	for {
		select {
		case <-ctx.Done():
			return false
		case m := <-messages:
			switch m.(type) {
			case *wire.Hello:
				f.Send([]wire.HostID{h.ID}, &wire.Sweep{Mark: l.markSeed(e.Attempt-1) + uint64(h.ID)})
				f.Send([]wire.HostID{h.ID}, &wire.Finish{})
			case *wire.Done:
				return true
			case *wire.Lost:
				return false
			}
		}
	}
}

// markSeed leaves room for the hosts of each attempt.
func (l *loop) markSeed(attempt int) uint64 { return l.seed + uint64(attempt)<<32 }

// rewindInput has a file start again. The rest of a pipe or a terminal goes to the next attempt.
func (l *loop) rewindInput() {
	if l.inputStart >= 0 {
		l.input.Wait()
		streams.SeekInput(l.inputStart)
	}
}
