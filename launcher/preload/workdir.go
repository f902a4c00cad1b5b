package preload

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"gompiexec/launcher/wire"
)

// Deliver puts the files into a working directory, where they stay. Hosts may share that, so
// each file appears whole. It replaces only what we once put there, and nobody has changed.
func (r *Receiver) Deliver(dir string) error {
	var lacking []wire.File
	for _, file := range r.Files {
		path := filepath.Join(dir, file.Name)
		if file.IsDir {
			if err := os.MkdirAll(path, 0o777); err != nil {
				return err
			}
			continue
		}
		if hasStamp(path, file) {
			continue
		}
		switch digest, info, err := digestOf(path); {
		case errors.Is(err, fs.ErrNotExist):
			lacking = append(lacking, file)
		case err != nil:
			return err
		case digest == file.Digest:
		case hasStamp(path, wire.File{Digest: digest, Size: info.Size()}):
			lacking = append(lacking, file)
		default:
			return fmt.Errorf("%s is there already, and differs from the one to preload\nhint: remove it, or choose another -wdir", path)
		}
	}
	if lacking == nil {
		return nil
	}
	if err := r.fetch(lacking); err != nil {
		return err
	}
	// One name serves for all files on their way, as long as they are on this file system.
	partial := filepath.Join(dir, ".gompiexec-"+rand.Text())
	r.leftover(partial, false)
	for _, file := range lacking {
		if err := r.copyTo(filepath.Join(dir, file.Name), partial, file); err != nil {
			return fmt.Errorf("cannot write %s: %w", filepath.Join(dir, file.Name), cmp.Or(errors.Unwrap(err), err))
		}
	}
	return nil
}

func (r *Receiver) copyTo(path, partial string, file wire.File) error {
	in, err := os.Open(r.contents(file.Digest))
	if err != nil {
		return err
	}
	defer in.Close()
	mode := os.FileMode(0o600)
	if file.Executable {
		mode = 0o700
	}
	out, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	if err := cmp.Or(err, out.Close(), stamp(partial, file.Digest), os.MkdirAll(filepath.Dir(path), 0o777)); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
