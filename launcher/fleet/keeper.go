package fleet

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/process"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
)

// The keeper is a process on the launching host that holds connections to warm
// agents. To a launcher it is a relay with no ranks of its own. Whatever it cannot
// do, such as ask for a passphrase, it gives back, and the launcher starts cold.

// helloLimit is how long a warm agent may take to answer before it is replaced.
const helloLimit = 2 * time.Second

type keeper struct {
	ctx      context.Context
	stop     context.CancelFunc
	listener *os.File

	mu       sync.Mutex
	agents   map[string]*warmAgent // by where they are
	callers  int
	stopping bool
	dialers  []*transport.Dialer // those that have started processes or connections
}

type warmAgent struct {
	ready  chan struct{} // closed once it is dialled
	mux    *wire.Mux     // nil if that failed
	err    error
	hangUp func()
	jobs   int
	until  time.Time
}

// ServeKeeper is the whole life of the keeper, whose socket is descriptor 3.
func ServeKeeper() error {
	unix.CloseOnExec(3)
	process.LiftLimits()
	k := &keeper{listener: os.NewFile(3, "keeper"), agents: map[string]*warmAgent{}}
	k.ctx, k.stop = context.WithCancel(context.Background())
	time.AfterFunc(5*time.Second, k.expire) // in case nobody calls
	for {
		conn, err := sockets.Accept(k.listener)
		if err != nil {
			break
		}
		k.change(func() { k.callers++ })
		go func() {
			k.serve(wire.NewLink(conn))
			k.change(func() { k.callers-- })
			k.expire()
		}()
	}
	<-k.ctx.Done()
	for _, dialer := range k.dialers {
		dialer.Wait()
	}
	return nil
}

func (k *keeper) change(apply func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	apply()
}

// expire hangs up on idle agents whose time is over, and ends the keeper with the last.
func (k *keeper) expire() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for place, a := range k.agents {
		if a.jobs == 0 && (k.stopping || !time.Now().Before(a.until)) {
			delete(k.agents, place)
			a.hangUp()
		}
	}
	if len(k.agents) == 0 && k.callers == 0 {
		k.listener.Close()
		k.stop()
	}
}

func (k *keeper) serve(link wire.Link) {
	relay := NewRelay(link, func(access wire.Access) Dialer {
		return &warmDialer{Dialer: transport.NewDialer(access, nil), keeper: k}
	})
	// A frame for the keeper itself can only be the request to stop.
	if _, err := relay.Receive(); err == nil {
		k.change(func() { k.stopping = true })
		k.listener.Close() // the caller's link stays open until we exit
		return
	}
	relay.Close()
}

// warmDialer opens a job on a warm agent, which it starts first if need be.
type warmDialer struct {
	*transport.Dialer
	keeper *keeper
	used   sync.Once
}

// Wait does not: the processes belong to the keeper.
func (d *warmDialer) Wait() {}

func (d *warmDialer) use() {
	d.used.Do(func() { d.keeper.change(func() { d.keeper.dialers = append(d.keeper.dialers, d.Dialer) }) })
}

// Prepare passes over the hosts that are warm.
func (d *warmDialer) Prepare(_ context.Context, targets []*wire.Target) error {
	if d.Launcher != wire.LaunchSlurm {
		return nil
	}
	d.keeper.mu.Lock()
	cold := slices.DeleteFunc(slices.Clone(targets), func(t *wire.Target) bool { return d.keeper.agents[d.Place(*t)] != nil })
	d.keeper.mu.Unlock()
	if len(cold) > 0 {
		d.use()
	}
	return d.Dialer.Prepare(d.keeper.ctx, cold)
}

func (d *warmDialer) Dial(ctx context.Context, target wire.Target) (wire.Link, error) {
	link, wasWarm, err := d.open(ctx, target)
	if err != nil && wasWarm && ctx.Err() == nil {
		link, _, err = d.open(ctx, target)
	}
	return link, err
}

func (d *warmDialer) open(ctx context.Context, target wire.Target) (link wire.Link, wasWarm bool, err error) {
	k, place := d.keeper, d.Place(target)
	var a *warmAgent
	k.change(func() {
		if a, wasWarm = k.agents[place]; !wasWarm {
			a = &warmAgent{ready: make(chan struct{})}
			k.agents[place] = a
			d.start(a, place, target)
		}
		a.jobs++
	})
	context.AfterFunc(ctx, func() {
		k.change(func() {
			if a.jobs--; time.Until(a.until) < d.KeepWarm {
				a.until = time.Now().Add(d.KeepWarm)
			}
			if k.agents[place] != a && a.jobs == 0 {
				a.hangUp()
			}
		})
		time.AfterFunc(d.KeepWarm, k.expire)
		k.expire()
	})
	select {
	case <-a.ready:
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	if a.err != nil {
		return nil, false, a.err
	}
	link = a.mux.Open()
	timer := time.AfterFunc(helloLimit, link.Close)
	hello, err := link.Receive()
	if !timer.Stop() || err != nil {
		k.forget(place, a)
		return nil, wasWarm, errors.New("the warm agent does not answer")
	}
	return &warmLink{link, &hello, d.Access}, wasWarm, nil
}

// start dials in the background. The connection outlives the job that asked for it.
func (d *warmDialer) start(a *warmAgent, place string, target wire.Target) {
	k := d.keeper
	ctx, cancel := context.WithCancel(k.ctx)
	a.hangUp = cancel
	go func() {
		defer cancel()
		d.use()
		link, err := d.Dialer.Dial(ctx, target)
		if a.err = err; err != nil {
			k.forget(place, a)
			close(a.ready)
			return
		}
		context.AfterFunc(ctx, link.Close)
		a.mux, _ = wire.NewMux(link)
		close(a.ready)
		a.mux.Run(func(frame wire.Frame, _ wire.Link) {
			if _, asked := frame.Message.(*wire.Signal); asked { // someone wants that agent to end
				k.forget(place, a)
			}
		})
		k.forget(place, a)
	}()
}

// forget gives an agent no more jobs.
func (k *keeper) forget(place string, a *warmAgent) {
	k.change(func() {
		if k.agents[place] == a {
			delete(k.agents, place)
		}
		if a.jobs == 0 {
			a.hangUp()
		}
	})
	k.expire()
}

// warmLink is one job's link to a warm agent.
type warmLink struct {
	wire.Link
	hello  *wire.Frame // has been read from it, and is given back
	access wire.Access
}

func (l *warmLink) Receive() (wire.Frame, error) {
	if hello := l.hello; hello != nil {
		l.hello = nil
		return *hello, nil
	}
	return l.Link.Receive()
}

// Send tells a job's agent of our own environment, which is that of the first job. srun and
// other remote shells have passed it on.
func (l *warmLink) Send(frame wire.Frame) {
	if m, ok := frame.Message.(*wire.Job); ok {
		job := *m
		job.Stale = slices.DeleteFunc(agent.Forwardable(l.access), func(variable string) bool { return slices.Contains(m.Env, variable) })
		frame.Message = &job
	}
	l.Link.Send(frame)
}
