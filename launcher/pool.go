package launcher

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/fairshare"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/job"
	"gompiexec/launcher/process"
	"gompiexec/machines"
)

// poolClaim is a job's place in a pool. One goroutine does all that touches the pool's
// files, since any of it may block.
type poolClaim struct {
	// These are set before Joining finishes.
	hosts  machines.List
	shares []fairshare.Share

	post     func(job.Event)
	aside    chan func()   // is received from only while the job waits for its turn
	admitted chan struct{} // closed when Joining finishes
	charged  chan struct{}
	leaving  chan struct{}
	left     chan error

	mu      sync.Mutex
	seconds float64
	spares  []*fairshare.Claim
}

// leaveLimit is how long we wait for the pool at the end. Its files stay right without us.
const leaveLimit = 2 * time.Second

var errLeft = errors.New("the job has left the queue")

func joinPool(request *cmdline.Request, post func(job.Event)) *poolClaim {
	p := &poolClaim{
		post: post, aside: make(chan func()), admitted: make(chan struct{}),
		charged: make(chan struct{}, 1), leaving: make(chan struct{}), left: make(chan error, 1),
	}
	go func() {
		claim, err := p.join(request)
		close(p.admitted)
		post(job.Finished{Task: job.Joining, Err: err})
		p.left <- p.hold(claim)
	}()
	return p
}

// join waits for slots, which then are the job's hosts.
func (p *poolClaim) join(r *cmdline.Request) (*fairshare.Claim, error) {
	if r.Machines != nil || r.Policy.Rankfile != nil || slices.ContainsFunc(r.Commands, func(c cmdline.Command) bool { return c.Hosts != nil || c.Arch != "" }) {
		return nil, errors.New("in a pool, the pool chooses the hosts\nhint: leave out -host, -machinefile, -arch and --rankfile, or use --pool ''")
	}
	if slices.ContainsFunc(r.Commands, func(c cmdline.Command) bool { return c.Policy.PerHost != r.Policy.PerHost }) {
		return nil, errors.New("in a pool, all commands have one -ppn")
	}
	pool, err := fairshare.Open(r.Pool, process.UserNames())
	if err != nil {
		return nil, err
	}
	pool.Blocked = func(holder string) { p.post(job.Waiting{Standing: "the pool's lock is held by " + holder}) }
	if r.Mode != cmdline.Launch {
		state, err := pool.Look()
		if err == nil {
			p.hosts = state.Hosts
		}
		return nil, err
	}
	request := poolRequest(r)
	claim, err := pool.Join(request)
	if err != nil {
		return nil, err
	}
	if err := p.awaitTurn(claim); err != nil {
		return claim, err
	}
	p.shares = claim.Shares
	for _, share := range claim.Shares {
		host := share.Host
		host.Slots, host.Counted = len(share.Numbers)/request.SlotsPerRank, true
		host.MaxSlots = host.Slots
		p.hosts = append(p.hosts, host)
	}
	return claim, nil
}

func poolRequest(request *cmdline.Request) fairshare.Request {
	r := fairshare.Request{SlotsPerRank: 1, PerHost: request.Policy.PerHost, Timeout: request.Timeout, PID: os.Getpid()}
	for _, c := range request.Commands {
		r.SlotsPerRank = max(r.SlotsPerRank, c.Policy.Width())
	}
	if args := request.Commands[0].Args; args != nil {
		r.Program = args[0]
	}
	for _, c := range request.Commands {
		if c.Ranks == 0 {
			r.Ranks = 0 // the whole pool
			break
		}
		r.Ranks += c.Ranks
	}
	return r
}

func (p *poolClaim) awaitTurn(claim *fairshare.Claim) error {
	watcher := claim.Watch()
	defer watcher.Close()
	var refresh <-chan time.Time
	if term.IsTerminal(unix.Stderr) {
		refresh = time.Tick(5 * time.Second)
	}
	for first := true; ; first = false {
		standing, started, err := claim.Try()
		for _, warning := range standing.Warnings {
			if first {
				p.post(job.Noted{Text: warning.Error()})
			}
		}
		if started || err != nil {
			return err
		}
		p.post(job.Waiting{Standing: describeStanding(standing)})
		watcher.Await(standing)
		select {
		case <-watcher.Woken():
		case <-refresh:
		case <-p.leaving:
			return errLeft
		case stop := <-p.aside:
			if err := claim.StandAside(stop); err != nil {
				return err
			}
		}
	}
}

// takeSpare claims slots for so many ranks on one more host, if any has them free.
func (p *poolClaim) takeSpare(r *cmdline.Request, ranks int, avoided func(machines.Host) bool) (spare machines.Host, found bool) {
	request := poolRequest(r)
	request.Ranks, request.PerHost = ranks, ranks
	pool, err := fairshare.Open(r.Pool, process.UserNames())
	if err != nil {
		return spare, false
	}
	claim, err := pool.TakeNow(request, avoided)
	if err != nil {
		return spare, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spares, p.shares = append(p.spares, claim), append(p.shares, claim.Shares...)
	return claim.Shares[0].Host, true
}

func describeStanding(s fairshare.Standing) string {
	if s.Place == 0 {
		return "earlier jobs of yours are still in the queue"
	}
	why := fmt.Sprintf("the job needs %d slots, and %d are free", s.Needed, s.Free)
	if s.Place > 1 {
		why = fmt.Sprintf("next is a job of %s's, which needs %d slots while %d are free", s.Next.User, s.Next.Slots(), s.Free)
	}
	return fmt.Sprintf("place %d of %d in the queue; %s", s.Place, s.Waiting, why)
}

// whileStopped calls stop. If the job waits for its turn, others may pass it meanwhile.
func (p *poolClaim) whileStopped(stop func()) {
	resumed := make(chan struct{})
	select {
	case p.aside <- func() { stop(); close(resumed) }:
		select {
		case <-resumed:
		case <-p.admitted: // with an error
		}
	case <-p.admitted:
		stop()
	case <-time.After(leaveLimit):
		stop()
	}
}

// hold records the job's charges until it leaves.
func (p *poolClaim) hold(claim *fairshare.Claim) error {
	for leaving := false; claim != nil && !leaving; {
		select {
		case <-p.charged:
		case <-p.leaving:
			leaving = true
		}
		p.mu.Lock()
		seconds := p.seconds
		p.mu.Unlock()
		claim.Charge(seconds)
	}
	if claim == nil {
		return nil
	}
	p.mu.Lock()
	spares := p.spares
	p.mu.Unlock()
	for _, spare := range spares {
		_ = spare.Leave() // it has no charge to lose
	}
	return claim.Leave()
}

func (p *poolClaim) charge(seconds float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seconds = max(p.seconds, seconds)
	select {
	case p.charged <- struct{}{}:
	default:
	}
}

func (p *poolClaim) leave() error {
	close(p.leaving)
	select {
	case err := <-p.left:
		return err
	case <-time.After(leaveLimit):
		return nil
	}
}
