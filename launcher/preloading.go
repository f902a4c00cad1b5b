package launcher

import (
	"fmt"
	"os"
	"slices"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/preload"
	"gompiexec/launcher/wire"
)

// findSources reads the files that a world's hosts are to be sent.
func findSources(r *cmdline.Request, w *wire.World) (*preload.Sources, error) {
	sources := preload.NewSources(r.Preload.Dir, r.Preload.CacheMiB<<20)
	for _, c := range w.Commands {
		var path string
		var err error
		env := slices.Concat(os.Environ(), w.Env, c.Env)
		if r.Preload.Programs {
			path, env, err = agent.FindHere(c, env)
		}
		if err != nil && w.ID == 0 { // a spawn may mean a program that only its hosts have
			return nil, err
		}
		if err := sources.AddProgram(path, c.Dir, env); err != nil {
			return nil, fmt.Errorf("cannot preload %s: %w", c.Args[0], err)
		}
	}
	for _, path := range r.Preload.Files {
		if err := sources.AddFiles(path); err != nil {
			return nil, fmt.Errorf("--preload-files: %w", err)
		}
	}
	return sources, sources.CheckNames()
}

// startPreload is a part of the task Opening.
func (l *loop) startPreload(w *wire.World, send func([]wire.HostID, wire.Message)) error {
	sources, err := findSources(l.Request, w)
	if err == nil {
		w.Preload = &sources.Preload
		l.senders.Store(w.ID, preload.Serve(sources, w.ID, wire.HostIDs(w.Layout.Hosts()), send))
	}
	return err
}

// passOnWants takes nil for a host that has ended.
func (l *loop) passOnWants(host wire.HostID, m *wire.Wants) {
	for world, sender := range l.senders.Range {
		if m == nil {
			sender.(*preload.Sender).Put(host, &wire.Wants{Done: true})
		} else if world == m.World {
			sender.(*preload.Sender).Put(host, m)
		}
	}
}
