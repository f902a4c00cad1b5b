package fleet

import (
	"context"
	"errors"
	"strings"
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

	mu     sync.Mutex
	agents map[string]*warmAgent // by where they are
	// trees has the agents that a batch system started for each list of hosts. The same list
	// makes the same tree, in which each relay finds its own still warm.
	trees    map[string][]*wire.WaitingAgent
	stopping bool
	dialers  []*transport.Dialer // those that have started processes or connections
}

func newStanding(ctx context.Context, emptied func()) *standing {
	return &standing{ctx: ctx, emptied: emptied, agents: map[string]*warmAgent{}, trees: map[string][]*wire.WaitingAgent{}}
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

type warmAgent struct {
	ready  chan struct{} // closed once it is dialled
	mux    *wire.Mux     // nil if that failed
	err    error
	hangUp func()
	jobs   int
	until  time.Time // zero for no limit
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
		if a.jobs == 0 && (s.stopping || !a.until.IsZero() && !time.Now().Before(a.until)) {
			delete(s.agents, place)
			clear(s.trees)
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

// Prepare has a batch system start only the agents that are not warm.
func (d *warmDialer) Prepare(_ context.Context, targets []*wire.Target) {
	if !d.Launcher.StartsWaitingAgents() {
		return
	}
	s, list := d.standing, ""
	var cold []*wire.Target
	s.change(func() {
		places := make([]string, len(targets))
		for i, t := range targets {
			places[i] = d.Place(*t)
		}
		list = strings.Join(places, "\n")
		for i, t := range targets {
			if tree := s.trees[list]; tree != nil && t.Waiting == nil {
				t.Waiting = tree[i]
			}
			if t.Waiting == nil && s.agents[places[i]] == nil {
				cold = append(cold, t)
			}
		}
	})
	if cold == nil {
		return
	}
	d.use()
	d.Dialer.Prepare(s.ctx, cold)
	if len(targets) <= d.FanOut {
		return
	}
	tree := make([]*wire.WaitingAgent, len(targets))
	for i, t := range targets {
		tree[i] = t.Waiting
	}
	s.change(func() { s.trees[list] = tree })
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
			if d.KeepWarm > 0 && time.Until(a.until) < d.KeepWarm {
				a.until = time.Now().Add(d.KeepWarm)
			}
			if s.agents[place] != a && a.jobs == 0 {
				a.hangUp()
			}
		})
		if d.KeepWarm > 0 { // else it goes with whoever dialled it
			time.AfterFunc(d.KeepWarm, s.expire)
			s.expire()
		}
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
			clear(s.trees)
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
