package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
)

// helloLimit is how long a warm agent may take to answer before it is replaced.
const helloLimit = 2 * time.Second

// standing is a process's connections to warm agents. Each outlives the job that it was made
// for, and carries any number at once.
type standing struct {
	ctx context.Context
	// emptied is called when the last has gone.
	emptied func()

	mu       sync.Mutex
	agents   map[string]*warmAgent // by where they are
	stopping bool
	dialers  []*transport.Dialer // those that have started processes or connections
}

func newStanding(ctx context.Context, emptied func()) *standing {
	return &standing{ctx: ctx, emptied: emptied, agents: map[string]*warmAgent{}}
}

// dialer returns a job's way to its hosts.
func (s *standing) dialer(access wire.Access) Dialer {
	d := transport.NewDialer(access, nil)
	if access.KeepWarm == 0 && !access.Lasts {
		return d
	}
	return &warmDialer{Dialer: d, standing: s}
}

// Lasting returns a dialer whose connections serve one fleet after another, until end is called.
func Lasting(d *transport.Dialer) (lasting Dialer, end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	return &warmDialer{Dialer: d, standing: newStanding(ctx, func() {})}, func() {
		cancel()
		d.Wait()
	}
}

// linger is how long an agent stays without a job.
func (d *warmDialer) linger() time.Duration {
	const forever = 100 * 365 * 24 * time.Hour // it goes with whoever dialled it
	return cmp.Or(d.KeepWarm, forever)
}

type warmAgent struct {
	ready  chan struct{} // closed once it is dialled
	mux    *wire.Mux     // nil if that failed
	err    error
	hangUp func()
	jobs   int
	until  time.Time
}

func (s *standing) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
}

// expire hangs up on idle agents whose time is over.
func (s *standing) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for place, a := range s.agents {
		if a.jobs == 0 && (s.stopping || !time.Now().Before(a.until)) {
			delete(s.agents, place)
			a.hangUp()
		}
	}
	if len(s.agents) == 0 {
		s.emptied()
	}
}

// warmDialer opens a job on a warm agent, which it starts first if need be.
type warmDialer struct {
	*transport.Dialer
	standing *standing
	used     sync.Once
}

// Wait does not: the processes outlive the job.
func (d *warmDialer) Wait() {}

func (d *warmDialer) use() {
	d.used.Do(func() { d.standing.change(func() { d.standing.dialers = append(d.standing.dialers, d.Dialer) }) })
}

// Delegate keeps a batch system's agents with the process that starts them, which has to know which are warm.
func (d *warmDialer) Delegate(target *wire.Target) bool {
	return !d.Launcher.StartsWaitingAgents() && d.Dialer.Delegate(target)
}

// Prepare passes over the hosts that are warm.
func (d *warmDialer) Prepare(_ context.Context, targets []*wire.Target) {
	if !d.Launcher.StartsWaitingAgents() {
		return
	}
	d.standing.mu.Lock()
	cold := slices.DeleteFunc(slices.Clone(targets), func(t *wire.Target) bool { return d.standing.agents[d.Place(*t)] != nil })
	d.standing.mu.Unlock()
	if len(cold) > 0 {
		d.use()
	}
	d.Dialer.Prepare(d.standing.ctx, cold)
}

func (d *warmDialer) Dial(ctx context.Context, target wire.Target) (wire.Link, error) {
	link, wasWarm, err := d.open(ctx, target)
	if err != nil && wasWarm && ctx.Err() == nil {
		link, _, err = d.open(ctx, target)
	}
	return link, err
}

func (d *warmDialer) open(ctx context.Context, target wire.Target) (link wire.Link, wasWarm bool, err error) {
	s, place := d.standing, d.Place(target)
	var a *warmAgent
	s.change(func() {
		a, wasWarm = s.agents[place]
		if !wasWarm {
			a = &warmAgent{ready: make(chan struct{})}
			s.agents[place] = a
			d.start(a, place, target)
		}
		a.jobs++
	})
	context.AfterFunc(ctx, func() {
		s.change(func() {
			a.jobs--
			if time.Until(a.until) < d.linger() {
				a.until = time.Now().Add(d.linger())
			}
			if s.agents[place] != a && a.jobs == 0 {
				a.hangUp()
			}
		})
		time.AfterFunc(d.linger(), s.expire)
		s.expire()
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
		s.forget(place, a)
		return nil, wasWarm, errors.New("the warm agent does not answer")
	}
	return &greetedLink{link, &hello}, wasWarm, nil
}

// start dials in the background. The connection outlives the job that asked for it.
func (d *warmDialer) start(a *warmAgent, place string, target wire.Target) {
	s := d.standing
	ctx, cancel := context.WithCancel(s.ctx)
	a.hangUp = cancel
	go func() {
		defer cancel()
		d.use()
		link, err := d.Dialer.Dial(ctx, target)
		a.err = err
		if err != nil {
			s.forget(place, a)
			close(a.ready)
			return
		}
		context.AfterFunc(ctx, link.Close)
		a.mux, _ = wire.NewMux(link)
		close(a.ready)
		a.mux.Run(func(frame wire.Frame, _ wire.Link) {
			if _, asked := frame.Message.(*wire.Signal); asked { // someone wants that agent to end
				s.forget(place, a)
			}
		})
		s.forget(place, a)
	}()
}

// forget gives an agent no more jobs.
func (s *standing) forget(place string, a *warmAgent) {
	s.change(func() {
		if s.agents[place] == a {
			delete(s.agents, place)
		}
		if a.jobs == 0 {
			a.hangUp()
		}
	})
	s.expire()
}

// greetedLink gives back the Hello that has been read from it.
type greetedLink struct {
	wire.Link
	hello *wire.Frame
}

func (l *greetedLink) Receive() (wire.Frame, error) {
	if hello := l.hello; hello != nil {
		l.hello = nil
		return *hello, nil
	}
	return l.Link.Receive()
}
