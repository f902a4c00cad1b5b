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
	// batch system or an administrator may ask jobs to end through us.
	signals := make(chan os.Signal, 4)
	go signal.Notify(signals, syscall.SIGPIPE, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	uplink, err := transport.OpenUplink(args)
	if err != nil {
		return err
	}
	mux, first := wire.NewMux(uplink)
	below := newStanding(context.Background(), func() {})
	var jobs sync.WaitGroup
	var links sync.Map
	serve := func(link wire.Link) {
		jobs.Go(func() {
			own := newSurvivor(NewRelay(link, below.dialer))
			links.Store(own, nil)
			defer links.Delete(own)
			agent.Serve(own, agent.Options{Remote: true, Warm: link != first})
			own.Close()
		})
	}
	serve(first)
	go func() {
		for s := range signals {
			for link := range links.Range {
				if s != syscall.SIGPIPE {
					link.(wire.Link).Send(wire.Frame{Message: &wire.Signal{Signal: s.(syscall.Signal)}})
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
