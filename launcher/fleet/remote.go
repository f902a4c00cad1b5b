package fleet

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
)

var errSilent = errors.New("the launcher's host is silent")

// ServeRemote is the whole life of an agent's process. A cold launch runs its
// job 0. A keeper leaves that idle, and opens others.
func ServeRemote(args []string) error {
	// A write to a lost launcher must not kill us before we have cleaned up. A
	// batch system or an administrator may signal jobs through us.
	signals := make(chan os.Signal, 4)
	go signal.Notify(signals, append(agent.Signals, syscall.SIGPIPE)...)
	uplink, err := transport.OpenUplink(args)
	if err != nil {
		return err
	}
	mux, first := wire.NewMux(uplink)
	below := newStanding(context.Background(), func() {})
	var jobs sync.WaitGroup
	var listeners sync.Map // each job's channel of signals
	serve := func(link wire.Link) {
		jobs.Go(func() {
			own := newSurvivor(NewRelay(link, below.dialer))
			signals := make(chan syscall.Signal, 4)
			listeners.Store(signals, nil)
			defer listeners.Delete(signals)
			warm := link != first
			agent.Serve(own, agent.Options{Remote: true, Warm: warm, SlurmSetLimits: uplink.SlurmSetLimits && !warm, Signals: signals})
			own.Close()
		})
	}
	serve(first)
	go func() {
		for s := range signals {
			for listener := range listeners.Range {
				if c := listener.(chan syscall.Signal); s != syscall.SIGPIPE && len(c) < cap(c) {
					c <- s.(syscall.Signal)
				}
			}
		}
	}()

	var watching atomic.Bool
	silent := make(chan struct{})
	watch := func(limit time.Duration) {
		// sshd would keep our stdin open for hours.
		if !watching.Swap(true) && uplink.AwaitSilence(context.Background(), limit) {
			close(silent)
			mux.End(errSilent)
		}
	}
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		mux.Run(func(frame wire.Frame, opened wire.Link) {
			if opened != nil {
				serve(opened)
			}
			switch m := frame.Message.(type) {
			case *wire.Job:
				go watch(m.HostTimeout)
			case *wire.Resume:
				go watch(m.Limit)
			}
		})
	}()
	jobs.Wait()
	flushed := make(chan struct{})
	go func() {
		uplink.End(hungUp)
		close(flushed)
	}()
	select {
	case <-flushed:
	case <-silent:
	}
	return nil
}
