package fairshare

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/machines"
)

// Claim is our job in a pool.
type Claim struct {
	pool    *Pool
	ticket  *ticket
	file    *os.File // nil while it stands in line
	job     Job
	charged float64

	// Shares is the slots that the job was given, in the order of the hosts.
	Shares []Share
}

// Share is a job's part of one host.
type Share struct {
	machines.Host // with all its slots
	Numbers       []int
}

// locked runs a function while no other launcher looks or decides.
func (p *Pool) locked(run func() error) (err error) {
	// It stays open, as closing it would wake every launcher that waits.
	for p.lock == nil {
		if p.lock, _, err = openOwned(p.path("lock"), unix.O_RDWR); errors.Is(err, fs.ErrNotExist) {
			err = p.createLock()
		}
		if err != nil {
			return cannotWrite(err)
		}
	}
	if err := p.awaitLock(p.lock, unix.F_WRLCK); err != nil {
		return fmt.Errorf("cannot lock %s: %w", p.lock.Name(), err)
	}
	defer func() { _ = lockByte(p.lock, unix.F_OFD_SETLK, unix.F_UNLCK, 0) }()
	host, _ := os.Hostname()
	p.sign(fmt.Sprintf("%s's gompiexec (pid %d on %s)", p.names(os.Getuid()), os.Getpid(), host))
	defer p.sign("")
	return run()
}

func (p *Pool) awaitLock(file *os.File, kind int16) error {
	if p.Blocked != nil {
		defer time.AfterFunc(time.Second, func() { p.Blocked(holderOf(file)) }).Stop()
	}
	return lockByte(file, unix.F_OFD_SETLKW, kind, 0)
}

// holderOf names who has the lock. The kernel gives no pid for a launcher's kind of lock,
// so each writes its own into the file.
func holderOf(file *os.File) string {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Pid > 0 {
		name, _ := os.ReadFile(fmt.Sprint("/proc/", lock.Pid, "/comm"))
		return strings.TrimSpace(fmt.Sprintf("%s (pid %d)", bytes.TrimSpace(name), lock.Pid))
	}
	note := make([]byte, holderSize)
	n, _ := file.ReadAt(note, 0)
	return cmp.Or(string(bytes.TrimSpace(note[:n])), "a process that we cannot see")
}

const holderSize = 128

// sign writes into the lock that we hold it, or with no name, that we are letting go.
func (p *Pool) sign(holder string) {
	_, _ = p.lock.WriteAt(fmt.Appendf(nil, "%-*.*s", holderSize, holderSize, holder), 0)
}

// createLock gives the file its name only once everyone can open it.
func (p *Pool) createLock() error {
	draft, err := create(p.path(".draft.lock."+rand.Text()), 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err = cmp.Or(draft.Close(), os.Link(draft.Name(), p.path("lock"))); errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func cannotWrite(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("cannot write to the pool: %w\nhint: all its users need a directory of mode 1777, or 1770 with their group", err)
	}
	return fmt.Errorf("cannot write to the pool: %w", err)
}

// Join puts a job into the queue. With no ranks it asks for the whole pool.
func (p *Pool) Join(r Request) (*Claim, error) { return p.join(r, p.takeTicket) }

func (p *Pool) join(r Request, takeTicket func() *ticket) (c *Claim, err error) {
	err = p.locked(func() error {
		r.Queued = time.Now()
		hosts, err := p.readHosts()
		if err != nil {
			return err
		}
		most := capacity(hosts, r)
		if r.Ranks = cmp.Or(r.Ranks, most, 1); fit(hosts, nil, r) == nil {
			return tooLarge(r, most)
		}
		c = &Claim{pool: p, ticket: takeTicket(), job: Job{Request: r}}
		if c.ticket.ahead() > 0 {
			return nil
		}
		return c.enter()
	})
	return c, err
}

// enter gives the job its file, and so a place in the queue.
func (c *Claim) enter() error {
	file, err := create(c.pool.path(fmt.Sprintf("job.%d.%s", os.Getuid(), rand.Text()[:12])), 0o644)
	if err == nil {
		c.file, c.job.file = file, file.Name()
		request, _ := json.Marshal(c.job.Request)
		_, err = file.Write(slices.Concat(chargeLine(Charge{At: c.job.Queued}), request, []byte("\n")))
		// On NFS, taking a lock also sends what was written.
		err = cmp.Or(err, c.lock(unix.F_WRLCK, aliveByte), c.lock(unix.F_WRLCK, waitingByte))
	}
	if err != nil {
		c.withdraw()
		return cannotWrite(err)
	}
	c.ticket.handIn()
	return nil
}

// TakeNow passes the queue, for a running job that has lost a host. It fails unless there are free slots.
func (p *Pool) TakeNow(r Request, avoided func(machines.Host) bool) (*Claim, error) {
	c, err := p.join(r, func() *ticket { return nil })
	if err != nil {
		return nil, err
	}
	err = p.locked(func() error {
		s, _, err := p.read(false)
		if err != nil {
			return err
		}
		slots := fit(slices.DeleteFunc(slices.Clone(s.Hosts), avoided), s.taken(), r)
		if slots == nil {
			return errors.New("no host has the slots free")
		}
		return c.start(s.Hosts, &Grant{time.Now(), slots})
	})
	if err != nil {
		c.withdraw()
	}
	return c, err
}

func capacity(hosts machines.List, r Request) (ranks int) {
	for _, host := range hosts {
		if fits := host.Slots / r.SlotsPerRank; fits >= r.PerHost {
			ranks += cmp.Or(r.PerHost, fits)
		}
	}
	return ranks
}

func tooLarge(r Request, most int) error {
	return fmt.Errorf("%d ranks are more than the pool can ever hold, which is %d such ranks", r.Ranks, most)
}

func (c *Claim) lock(kind int16, offset int64) error {
	return lockByte(c.file, unix.F_OFD_SETLK, kind, offset)
}

func (c *Claim) withdraw() {
	if c.file != nil {
		_ = os.Remove(c.file.Name())
		c.file.Close()
	}
	c.ticket.giveUp()
}

// Standing is where a waiting job stands.
type Standing struct {
	Place, Waiting int // from 1; 0 while it stands in line
	Needed, Free   int // slots
	Next           *Job
	Warnings       []error
	behind         lockedByte // of our user's job that has to start first, if there is one
}

type lockedByte struct {
	path   string
	offset int64
}

// Try starts the job if its turn has come. Otherwise it says where the job stands.
func (c *Claim) Try() (standing Standing, started bool, err error) {
	if ahead := c.ticket.ahead(); ahead > 0 {
		return Standing{behind: lockedByte{c.ticket.file.Name(), ahead}}, false, nil
	}
	err = c.pool.locked(func() error {
		if c.file == nil {
			if err := c.enter(); err != nil {
				return err
			}
		}
		s, _, err := c.pool.read(false)
		if err != nil {
			return err
		}
		me := c.pool.names(os.Getuid())
		if own := s.Damaged[me]; own != nil {
			return own[0] // to run on would reset our usage
		}
		if fit(s.Hosts, nil, c.job.Request) == nil {
			return tooLarge(c.job.Request, capacity(s.Hosts, c.job.Request))
		}
		queue := s.Queue()
		place := slices.IndexFunc(queue, func(job *Job) bool { return job.file == c.job.file })
		if place < 0 {
			return fmt.Errorf("%s was removed while the job waited", c.job.file)
		}
		standing = Standing{Place: place + 1, Waiting: len(queue), Needed: c.job.Slots(), Free: s.Free(), Next: queue[0]}
		for _, job := range queue[:place] {
			if job.User == me {
				standing.behind = lockedByte{job.file, waitingByte}
			}
		}
		standing.Warnings = slices.Clone(s.Unheeded)
		for _, errs := range s.Damaged {
			standing.Warnings = append(standing.Warnings, errs...)
		}
		if next, grant := s.next(time.Now()); next == queue[place] {
			started = true
			return c.start(s.Hosts, grant)
		}
		return nil
	})
	return standing, started && err == nil, err
}

func (c *Claim) start(hosts machines.List, grant *Grant) error {
	text, _ := json.Marshal(grant)
	if _, err := c.file.Write(append(text, '\n')); err != nil {
		return cannotWrite(err)
	}
	for _, host := range hosts {
		if numbers := grant.Slots[strings.ToLower(host.Name)]; numbers != nil {
			c.Shares = append(c.Shares, Share{host, numbers})
		}
	}
	return c.stopWaiting()
}

// stopWaiting wakes the others, whose turn it may be now.
func (c *Claim) stopWaiting() error {
	if err := c.ticket.lock(unix.F_OFD_SETLK, unix.F_UNLCK); err != nil || c.file == nil {
		return err
	}
	defer func() { _ = c.file.Chmod(0o644) }() // an event for their watches
	return c.lock(unix.F_UNLCK, waitingByte)
}

// StandAside lets others pass while pause runs, and then takes our old place again.
func (c *Claim) StandAside(pause func()) error {
	if err := c.stopWaiting(); err != nil {
		return err
	}
	pause()
	if err := c.ticket.lock(unix.F_OFD_SETLKW, unix.F_WRLCK); err != nil || c.file == nil {
		return err
	}
	return lockByte(c.file, unix.F_OFD_SETLKW, unix.F_WRLCK, waitingByte)
}

// Charge records what the job has used so far, in case we are killed.
func (c *Claim) Charge(seconds float64) {
	if seconds > c.charged {
		c.charged = seconds
		_, _ = c.file.WriteAt(chargeLine(Charge{seconds, time.Now()}), 0)
	}
}

// Leave frees the slots, or our place in the queue, and moves our user's charges
// into their usage file. If that fails, the job's file goes on standing for its charge.
func (c *Claim) Leave() error {
	if c.charged == 0 {
		c.withdraw()
		return nil
	}
	c.file.Close()
	defer c.ticket.giveUp()
	return c.pool.locked(func() error {
		s, own, err := c.pool.read(false)
		if err != nil || s.Damaged[c.pool.names(os.Getuid())] != nil || own.deadJobs == nil {
			return err
		}
		usage := usageFile{Version: formatVersion, At: time.Now()}
		for _, charge := range own.charges {
			usage.Seconds += charge.decayed(usage.At, s.HalfLife)
		}
		for _, path := range own.deadJobs {
			usage.Includes = append(usage.Includes, filepath.Base(path))
		}
		text, _ := json.Marshal(usage)
		own.usageFiles = append(own.usageFiles, c.pool.path(fmt.Sprintf("usage.%d.%s", os.Getuid(), rand.Text()[:12])))
		if err := replace(own.usageFiles[0], text); err != nil {
			return cannotWrite(err)
		}
		for _, path := range slices.Concat(own.deadJobs, own.usageFiles[1:]) {
			_ = os.Remove(path)
		}
		return nil
	})
}
