package fairshare

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/machines"
)

// Pool is a directory with a machines file.
type Pool struct {
	dir    string
	owners []int // whose configuration counts
	names  func(uid int) string
	lock   *os.File

	// Blocked, if set, is told who holds the lock once we have waited a second for it.
	Blocked func(holder string)
}

// Open opens a pool. The function gives the name of a user.
func Open(dir string, names func(uid int) string) (*Pool, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open the pool: %w", err)
	}
	p := &Pool{dir: filepath.Clean(dir), names: names, owners: []int{0, ownerOf(info)}}
	if info, err = os.Stat(p.path("machines")); err != nil {
		return nil, fmt.Errorf("cannot open the pool: %w\nhint: a pool is a directory with a file named machines", err)
	}
	p.owners = append(p.owners, ownerOf(info))
	return p, nil
}

func (p *Pool) path(name string) string { return p.dir + "/" + name }

// readOwners returns a file that only the pool's owner may provide, or nothing if there is
// none. Anyone can create a file in the directory, and must not stop the pool by that.
func (p *Pool) readOwners(name string) (text []byte, err error) {
	isOwners := func() bool {
		info, err := os.Lstat(p.path(name))
		return err == nil && slices.Contains(p.owners, ownerOf(info))
	}
	file, err := os.OpenFile(p.path(name), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		defer file.Close()
	}
	switch {
	case !isOwners():
		return nil, nil
	case err != nil:
		return nil, err
	}
	return readAll(file)
}

// readHosts joins the lines of each host.
func (p *Pool) readHosts() (hosts machines.List, err error) {
	lines, err := machines.ReadFile(p.path("machines"))
	at := map[string]int{}
	for _, host := range lines {
		if i, again := at[strings.ToLower(host.Name)]; again {
			hosts[i].Slots += host.Slots
		} else {
			at[strings.ToLower(host.Name)], hosts = len(hosts), append(hosts, host)
		}
	}
	return hosts, err
}

func (p *Pool) readConfiguration() (s *State, err error) {
	s = &State{Charges: map[string][]Charge{}, Damaged: map[string][]error{}}
	if s.Hosts, err = p.readHosts(); err != nil {
		return nil, err
	}
	text, err := p.readOwners("sched_config")
	if err == nil {
		s.Settings, err = parseSettings(p.path("sched_config"), bytes.NewReader(text))
	}
	if err == nil {
		text, err = p.readOwners("resource_group")
	}
	if err == nil {
		s.Tree, err = parseTree(p.path("resource_group"), bytes.NewReader(text), s.UnknownShares)
	}
	return s, err
}

// Look returns the whole state of the pool. It needs only read access.
func (p *Pool) Look() (*State, error) {
	if lock, _, err := openOwned(p.path("lock"), unix.O_RDONLY); err == nil {
		defer lock.Close()
		_ = p.awaitLock(lock, unix.F_RDLCK)
	}
	s, _, err := p.read(true)
	if err != nil {
		return nil, err
	}
	s.InLine = map[string]int{}
	for _, job := range s.Queue() {
		if _, counted := s.InLine[job.User]; !counted {
			s.InLine[job.User] = p.countLine(namedUID(filepath.Base(job.file)))
		}
		s.InLine[job.User]--
	}
	return s, nil
}

// ledger is one user's files that hold charges.
type ledger struct {
	usageFiles []string
	deadJobs   []string
	charges    []Charge
}

// read reads the pool, and also returns our own ledger. Unless all is set, it
// passes over the usage of those who have no job, which decides nothing.
func (p *Pool) read(all bool) (s *State, own ledger, err error) {
	if s, err = p.readConfiguration(); err != nil {
		return nil, own, err
	}
	dir, err := os.Open(p.dir)
	if err != nil {
		return nil, own, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, own, err
	}

	dead, active := map[string]Charge{}, map[int]bool{os.Getuid(): true}
	p.eachFile(s, names, "job.", nil, func(file *os.File, uid int, text []byte) error {
		job, charge, err := parseJob(text)
		switch {
		case err != nil:
		case !isLocked(file, aliveByte):
			dead[file.Name()] = charge
		case job != nil && (job.Grant != nil || isLocked(file, waitingByte)): // else it is suspended
			job.User, job.file, active[uid] = p.names(uid), file.Name(), true
			s.Jobs = append(s.Jobs, job)
		}
		return err
	})
	// With nobody to compete with, not even the others' percentages matter.
	contested := all || len(active) > 1
	included := map[string]bool{}
	p.eachFile(s, names, "usage.", func(uid int) bool {
		if contested {
			s.Tree.User(p.names(uid))
		}
		return all || active[uid]
	}, func(file *os.File, uid int, text []byte) error {
		usage, err := parseUsage(text)
		if err != nil {
			return err
		}
		s.Charges[p.names(uid)] = append(s.Charges[p.names(uid)], usage.Charge)
		for _, name := range usage.Includes {
			included[p.path(name)] = included[p.path(name)] || namedUID(name) == uid
		}
		if uid == os.Getuid() {
			own.usageFiles = append(own.usageFiles, file.Name())
		}
		return nil
	})
	for path, charge := range dead {
		uid := namedUID(filepath.Base(path))
		if !included[path] {
			s.Charges[p.names(uid)] = append(s.Charges[p.names(uid)], charge)
		}
		if uid == os.Getuid() {
			own.deadJobs = append(own.deadJobs, path)
		}
	}
	own.charges = slices.Clone(s.Charges[p.names(os.Getuid())])
	if contested {
		p.addImported(s)
	}
	s.settle(time.Now())
	return s, own, nil
}

// namedUID returns the UID in a name like job.UID.RANDOM, or -1.
func namedUID(name string) int {
	_, rest, _ := strings.Cut(name, ".")
	number, _, found := strings.Cut(rest, ".")
	if uid, err := strconv.Atoi(number); err == nil && found {
		return uid
	}
	return -1
}

// eachFile reads the wanted files with a prefix that belong to the user in their name.
func (p *Pool) eachFile(s *State, names []string, prefix string, wanted func(uid int) bool, use func(*os.File, int, []byte) error) {
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		uid := namedUID(name)
		if uid < 0 || wanted != nil && !wanted(uid) {
			continue
		}
		file, owner, err := openOwned(p.path(name), unix.O_RDONLY)
		if err == nil {
			var text []byte
			if text, err = readAll(file); err == nil && owner == uid {
				err = use(file, uid, text)
			}
			file.Close()
		}
		if err == nil {
			continue
		}
		if info, gone := os.Lstat(p.path(name)); gone == nil && ownerOf(info) == uid {
			s.Damaged[p.names(uid)] = append(s.Damaged[p.names(uid)], damaged(p.path(name), err))
		}
	}
}

func damaged(path string, err error) error {
	return fmt.Errorf("%s is damaged: %w\nhint: it is kept as it is; its owner can mend it, or remove it to give up what it records", path, err)
}

func (p *Pool) addImported(s *State) {
	text, err := p.readOwners("imported")
	var imported importedFile
	if text != nil {
		if imported, err = parseImported(text); err != nil {
			err = damaged(p.path("imported"), err)
		}
	}
	if err != nil {
		s.Damaged[""] = append(s.Damaged[""], err)
		return
	}
	for name, charge := range imported.Charges {
		// OpenPBS also stores the sums of groups.
		if group := s.Tree.nodes[name]; group == nil || group.Children == nil && name != unknownName {
			s.Charges[name] = append(s.Charges[name], charge)
		}
	}
}

// Import reads OpenPBS's usage file, in place of any earlier import.
func (p *Pool) Import(path string) error {
	if !slices.Contains(p.owners, os.Getuid()) {
		return errors.New("only the pool's owner can import usage")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	charges, err := parsePBSUsage(file, time.Now())
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	text, err := json.Marshal(importedFile{formatVersion, charges})
	if err != nil {
		return err
	}
	return replace(p.path("imported"), text)
}
