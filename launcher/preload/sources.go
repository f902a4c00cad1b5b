package preload

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"gompiexec/launcher/loader"
	"gompiexec/launcher/wire"
)

// maxFiles is the limit for --preload-files.
const maxFiles = 100_000

// Sources is the launcher's side of a Preload.
type Sources struct {
	wire.Preload
	byDigest  map[wire.Digest]source
	byPath    map[string]wire.File
	libraryOf []func() loader.Libraries // by command
}

// source is a file as it was when we read it.
type source struct {
	path string
	info fs.FileInfo
}

func (s source) isStill(file *os.File) bool {
	now, err := file.Stat()
	return err == nil && os.SameFile(s.info, now) && s.info.Size() == now.Size() && s.info.ModTime().Equal(now.ModTime())
}

// NewSources takes the cache's settings.
func NewSources(dir string, limit int64) *Sources {
	return &Sources{Dir: dir, Limit: limit, byDigest: map[wire.Digest]source{}, byPath: map[string]wire.File{}}
}

// AddProgram takes the next command's, or "" for one that is not to be sent.
func (s *Sources) AddProgram(path, dir string, env []string) error {
	s.libraryOf = append(s.libraryOf, sync.OnceValue(func() loader.Libraries { return loader.List(path, dir, env) }))
	if path == "" {
		s.Programs = append(s.Programs, nil)
		return nil
	}
	file, err := s.add(path, filepath.Base(path))
	s.Programs = append(s.Programs, &file)
	return err
}

// AddFiles takes a file or a directory. One inside the working directory keeps its path, and any
// other only its own name.
func (s *Sources) AddFiles(top string) error {
	name := filepath.Clean(top)
	if !filepath.IsLocal(name) {
		absolute, _ := filepath.Abs(name)
		name = filepath.Base(absolute)
	}
	resolved, err := filepath.EvalSymlinks(top)
	if err != nil {
		return err
	}
	return filepath.WalkDir(resolved, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if len(s.Files) == maxFiles {
			return fmt.Errorf("there are more than %d files\nhint: send an archive", maxFiles)
		}
		inside, _ := filepath.Rel(resolved, path)
		file := wire.File{Name: filepath.Join(name, inside), IsDir: true}
		if !entry.IsDir() {
			file, err = s.add(path, file.Name)
		}
		s.Files = append(s.Files, file)
		return err
	})
}

// CheckNames refuses two files that would be one.
func (s *Sources) CheckNames() error {
	byName := map[string]wire.File{}
	for _, file := range s.Files {
		if earlier, taken := byName[file.Name]; taken && earlier != file {
			return fmt.Errorf("two files would be named %s", file.Name)
		}
		byName[file.Name] = file
	}
	return nil
}

func (s *Sources) add(path, name string) (wire.File, error) {
	file, known := s.byPath[path]
	if !known {
		digest, info, err := digestOf(path)
		if err != nil {
			return file, err
		}
		file = wire.File{Digest: digest, Size: info.Size(), Executable: info.Mode()&0o100 != 0}
		s.byPath[path], s.byDigest[digest] = file, source{path, info}
	}
	file.Name = name
	return file, nil
}

// libraries leaves out those that we lack too.
func (s *Sources) libraries(command int, names []string) (files []wire.File) {
	for _, name := range names {
		if path := s.libraryOf[command]().Found[name]; path != "" && name == filepath.Base(name) {
			if file, err := s.add(path, name); err == nil {
				files = append(files, file)
			}
		}
	}
	return files
}

func digestOf(path string) (digest wire.Digest, info fs.FileInfo, err error) {
	if info, err = os.Stat(path); err != nil {
		return digest, nil, err
	}
	if !info.Mode().IsRegular() {
		return digest, nil, errors.New(path + " is not a regular file, nor a link to one")
	}
	file, err := os.Open(path)
	if err != nil {
		return digest, nil, err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return wire.Digest(hash.Sum(nil)), info, err
}
