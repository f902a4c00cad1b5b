package agent

import (
	"errors"
	"maps"
	"strings"

	"gompiexec/launcher/wire"
)

// FindHere looks for a command's program on the launching host. It returns its full path, and
// the environment without the variables that others override.
func FindHere(c wire.Command, variables []string) (path string, env []string, err error) {
	merged := environment{}
	merged.set(variables...)
	p := &program{Command: &c, dir: c.Dir}
	p.searchIn(merged)
	path, err = p.find(&rank{}, c.Args[0])
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return "", nil, errors.New("cannot preload " + c.Args[0] + ": on this host it " + cause)
	}
	return p.absolute(path), merged.without(nil), nil
}

// preload gets a command's files. It returns the path of its program, if that has been sent.
func (w *world) preload(command int, p *program, env environment) (path string, err error) {
	if err := w.receiver.Deliver(p.dir); err != nil || w.Preload.Programs[command] == nil || !w.Remote {
		return "", err
	}
	if path, err = w.receiver.Program(command); err != nil {
		return "", err
	}
	withLibraries := func(dir string) environment {
		changed := maps.Clone(env)
		if dir != "" {
			changed["LD_LIBRARY_PATH"] = strings.TrimPrefix(env["LD_LIBRARY_PATH"]+":"+dir, ":")
		}
		return changed
	}
	dir, err := w.receiver.Libraries(command, path, p.dir, func(dir string) []string { return withLibraries(dir).without(nil) })
	maps.Copy(env, withLibraries(dir))
	return path, err
}

// stopPreloading fails the worlds that still wait for files.
func (a *agent) stopPreloading() {
	for _, w := range a.worlds {
		if w.receiver != nil {
			w.receiver.Cancel()
		}
	}
}

func (a *agent) passOnFiles(world int, m wire.Message) {
	if w := a.worlds[world]; w != nil {
		w.receiver.Put(m)
	}
}
