package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
)

// program is a command, resolved on this host.
type program struct {
	*wire.Command
	dir    string
	search string // directories to look for it in
	env    []string
	path   string // empty if it differs from rank to rank
}

// startError is a failure that concerns one rank.
type startError struct{ wire.Failed }

func (e *startError) Error() string { return e.Cause }

func (r *rank) failure(status int, cause string) error {
	return &startError{wire.Failed{Status: status, Proc: &r.proc, Cause: cause}}
}

// placeProgram finds the directory for the command of a rank.
func (w *world) placeProgram(r *rank) (*program, error) {
	p := &program{Command: &w.Commands[r.App]}
	p.dir = p.Dir
	if w.Preload != nil && w.Preload.Files != nil {
		_ = os.MkdirAll(p.dir, 0o777)
	}
	if err := checkDirectory(p.dir); err != nil {
		if p.DirIsGiven {
			return nil, r.failure(wire.StatusLaunchFailure, fmt.Sprintf("cannot start in %s: %v", p.Dir, err))
		}
		p.dir = os.Getenv("HOME")
		if checkDirectory(p.dir) != nil {
			p.dir = "/"
		}
		if warning := fmt.Sprintf("cannot enter %s, so ranks start in %s", p.Dir, p.dir); !slices.Contains(w.warnings, warning) {
			w.warnings = append(w.warnings, warning)
		}
	}
	return p, nil
}

// newProgram resolves the command of a rank, the first that has it here.
func (w *world) newProgram(r *rank, shared sharedEnv) (*program, error) {
	p, err := w.placeProgram(r)
	if err != nil {
		return nil, err
	}
	env, err := w.commandEnv(p, shared)
	if err == nil && w.receiver != nil {
		p.path, err = w.preload(r.App, p, env)
	}
	if err != nil {
		return nil, err
	}
	p.searchIn(env)
	p.env = env.without(w.rankEnv(r))
	if p.path == "" && !p.PerRank {
		p.path, err = p.find(r, p.Args[0])
	}
	return p, err
}

func (p *program) searchIn(env environment) {
	p.search = cmp.Or(env["PATH"], os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin") + ":."
	if p.Path != "" {
		p.search = p.Path + ":" + p.search
	}
}

func (p *program) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return p.dir + "/" + path
}

// unset returns those of some variables that the program's environment lacks.
func (p *program) unset(variables []string) []string {
	return slices.DeleteFunc(slices.Clone(variables), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.ContainsFunc(p.env, func(own string) bool { return strings.HasPrefix(own, name+"=") })
	})
}

func checkDirectory(dir string) error { return unix.Access(dir+"/.", unix.X_OK) }

// find looks as a shell does, but in -path first and in the working directory last.
func (p *program) find(r *rank, name string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for dir := range strings.SplitSeq(p.search, ":") {
			candidates = append(candidates, cmp.Or(dir, ".")+"/"+name)
		}
	}
	var obstacle error = unix.ENOENT
	for _, path := range candidates {
		absolute := p.absolute(path)
		var stat unix.Stat_t
		err := unix.Stat(absolute, &stat)
		if err != nil && len(candidates) > 1 {
			continue
		}
		if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = unix.EISDIR
		}
		obstacle = cmp.Or(err, unix.Access(absolute, unix.X_OK))
		if obstacle == nil && (p.dir == p.Dir || filepath.IsAbs(path)) {
			return path, nil
		}
	}
	if p.dir != p.Dir && !filepath.IsAbs(name) && (obstacle == nil || len(candidates) == 1) { // there it would be another program
		return "", r.failure(wire.StatusNotFound, "was not found: that host cannot enter "+p.Dir+"\nhint: give the program's full path, or -wdir")
	}
	if errors.Is(obstacle, unix.ENOENT) || errors.Is(obstacle, unix.ENOTDIR) {
		cause := "was not found\nhint: the program must be on every host: at that path, or else in -path, PATH or the working directory; --preload-binary sends it"
		if r.App > 0 && r.proc.World == 0 && !p.PerRank {
			cause += "\nhint: a lone \":\" began this command; to pass one to a program, choose another --separator"
		}
		return "", r.failure(wire.StatusNotFound, cause)
	}
	return "", r.execFailure(obstacle)
}

func (r *rank) execFailure(err error) error {
	errno := syscall.Errno(0)
	errors.As(err, &errno)
	switch errno {
	case unix.ENOENT:
		return r.failure(wire.StatusNotFound, "cannot be executed: its interpreter or loader was not found")
	case unix.EMFILE, unix.ENFILE, unix.EAGAIN, unix.ENOMEM, unix.EBADF:
		return r.failure(wire.StatusLaunchFailure, fmt.Sprintf("cannot be started: %v\nhint: use fewer ranks per host, or raise ulimit -Hn and ulimit -u", err))
	case 0:
		return r.failure(wire.StatusLaunchFailure, fmt.Sprintf("cannot be started: %v", err))
	default:
		return r.failure(wire.StatusCannotExecute, fmt.Sprintf("cannot be executed: %v", err))
	}
}

// resolve returns the file and arguments for one rank.
func (p *program) resolve(r *rank) (path string, args []string, err error) {
	path, args = p.path, p.argsOf(r)
	if path == "" {
		path, err = p.find(r, args[0])
	}
	return path, args, err
}

func (p *program) argsOf(r *rank) (args []string) {
	if !p.PerRank {
		return p.Args
	}
	fill := strings.NewReplacer("%t", strconv.Itoa(r.Rank.Rank), "%o", strconv.Itoa(r.offset))
	for _, arg := range p.Args {
		args = append(args, fill.Replace(arg))
	}
	return args
}

// isShellScript reports whether a file that the kernel cannot execute is text,
// which a shell would run although it has no #! line.
func isShellScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 128)
	n, _ := file.Read(head)
	return !slices.Contains(head[:n], 0)
}
