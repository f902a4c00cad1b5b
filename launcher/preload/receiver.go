package preload

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"gompiexec/launcher/loader"
	"gompiexec/launcher/wire"
)

// Receiver gets a world's files for one host. But for Put and Cancel, it is for one goroutine.
type Receiver struct {
	*wire.Preload
	world    int
	send     func(wire.Message)
	leftover func(path string, recursive bool) // is told of all that is to go with the job
	messages *wire.Queue[wire.Message]

	cache       cache
	dir         string // of the world, in the cache; empty until it is needed
	taken, owed int    // the cost of parts that the launcher has been told of, and has not
}

// NewReceiver returns a Receiver that has yet to ask for anything.
func NewReceiver(p *wire.Preload, world int, send func(wire.Message), leftover func(string, bool)) *Receiver {
	return &Receiver{Preload: p, world: world, send: send, leftover: leftover, messages: wire.NewQueue[wire.Message]()}
}

// Put takes an Offer or a FilePart.
func (r *Receiver) Put(m wire.Message) { r.messages.Put(m) }

// Cancel fails whatever waits for the launcher.
func (r *Receiver) Cancel() { r.messages.Close() }

// Done tells the launcher that we will ask for nothing more.
func (r *Receiver) Done() {
	r.Cancel()
	r.send(&wire.Wants{World: r.world, Done: true})
	if r.dir != "" {
		r.cache.shrink(r.Limit, 0)
	}
}

var errCancelled = errors.New("the job is ending")

// Program returns the path of a command's program.
func (r *Receiver) Program(command int) (string, error) {
	file := *r.Programs[command]
	dir, err := r.install([]wire.File{file}, "bin-"+strconv.Itoa(command))
	return filepath.Join(dir, file.Name), err
}

// Libraries gets those that a program lacks here, and then those that they lack. It returns their
// directory, or "" if there are none. Env gives the environment with a directory of libraries.
func (r *Receiver) Libraries(command int, program, workDir string, env func(libraries string) []string) (dir string, err error) {
	for {
		missing := loader.List(program, workDir, env(dir)).Missing
		if missing == nil {
			return dir, nil
		}
		r.send(&wire.Wants{World: r.world, Command: command, Libraries: missing})
		m, _, err := r.messages.Take()
		if err != nil {
			return "", errCancelled
		}
		offered := slices.DeleteFunc(slices.Clone(m.(*wire.Offer).Libraries), func(file wire.File) bool {
			return dir != "" && hasStamp(filepath.Join(dir, file.Name), file)
		})
		if len(offered) == 0 {
			return dir, nil // the loader will say what is missing
		}
		if dir, err = r.install(offered, "lib-"+strconv.Itoa(command)); err != nil {
			return "", err
		}
	}
}

func (r *Receiver) install(files []wire.File, subdirectory string) (dir string, err error) {
	if err := r.fetch(files); err != nil {
		return "", err
	}
	dir = filepath.Join(r.dir, subdirectory)
	err = os.MkdirAll(dir, 0o700)
	for _, file := range files {
		err = cmp.Or(err, os.Link(r.contents(file.Digest), filepath.Join(dir, file.Name)))
	}
	return dir, err
}

func (r *Receiver) contents(digest wire.Digest) string { return cache(r.dir).path(digest) }

// fetch puts the files' contents into the world's directory.
func (r *Receiver) fetch(files []wire.File) error {
	if err := r.makeDir(files); err != nil {
		return fmt.Errorf("there is no place for preloaded files: %w\nhint: name one with --preload-dir", err)
	}
	wanted, request, size := map[wire.Digest]wire.File{}, &wire.Wants{World: r.world}, int64(0)
	for _, file := range files {
		_, isWanted := wanted[file.Digest]
		switch path := r.contents(file.Digest); {
		case isWanted || hasStamp(path, file) || r.cache.take(file, path):
		case file.Size == 0:
			if err := r.write(file, nil); err != nil {
				return err
			}
		default:
			wanted[file.Digest], request.Contents, size = file, append(request.Contents, file.Digest), size+file.Size
		}
	}
	if len(wanted) > 0 {
		r.cache.shrink(r.Limit-size, size)
		r.send(request)
	}
	for range wanted {
		first, err := r.nextPart()
		if err == nil {
			err = r.write(wanted[first.Digest], first)
		}
		if err != nil {
			return err
		}
	}
	syscall.ForkLock.RLock() // a fork may still hold a file open for writing, which could then not be run
	defer syscall.ForkLock.RUnlock()
	return nil
}

func (r *Receiver) makeDir(files []wire.File) (err error) {
	if r.dir != "" {
		return nil
	}
	var size int64
	for _, file := range files {
		size += file.Size
	}
	if r.cache, err = openCache(r.Dir, size); err != nil {
		return err
	}
	dir := filepath.Join(string(r.cache), "job-"+rand.Text())
	r.leftover(dir, true)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	r.dir = dir
	return nil
}

func (r *Receiver) nextPart() (*wire.FilePart, error) {
	m, _, err := r.messages.Take()
	if err != nil {
		return nil, errCancelled
	}
	part := m.(*wire.FilePart)
	if part.Failure != "" {
		return nil, errors.New(part.Failure)
	}
	r.owed += part.Cost()
	if r.owed >= window(r.taken)/4 {
		r.send(&wire.Wants{World: r.world, Taken: r.owed})
		r.taken, r.owed = r.taken+r.owed, 0
	}
	return part, nil
}

// write takes a file's first part, and waits for the others.
func (r *Receiver) write(file wire.File, part *wire.FilePart) error {
	path := r.contents(file.Digest)
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return r.writeFailure(file, err)
	}
	defer out.Close()
	for left := file.Size; left > 0; {
		if _, err := out.Write(part.Data); err != nil {
			return r.writeFailure(file, err)
		}
		left -= int64(len(part.Data))
		wire.Recycle(part.Data)
		if left == 0 {
			break
		}
		if part, err = r.nextPart(); err != nil {
			return err
		}
	}
	if err := cmp.Or(out.Close(), stamp(path, file.Digest)); err != nil {
		return r.writeFailure(file, err)
	}
	if file.Size <= r.Limit {
		_ = os.Link(path, r.cache.path(file.Digest)) // another launch may have been quicker
	}
	return nil
}

func (r *Receiver) writeFailure(file wire.File, err error) error {
	top := filepath.Dir(filepath.Dir(string(r.cache)))
	return fmt.Errorf("cannot write %s in %s: %w\nhint: make room there, or name another place with --preload-dir", file.Name, top, cmp.Or(errors.Unwrap(err), err))
}
