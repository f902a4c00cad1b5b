package preload

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/wire"
)

// cache is a private directory of files that are named for their contents. A file enters it whole,
// by a link, and jobs use links of their own, so launches need no lock. It lasts until the host
// boots again, since a crash may lose what was not yet on the disk.
type cache string

// openCache takes the first place that allows programs and has room, or else the first that allows them.
func openCache(chosen string, room int64) (cache, error) {
	parents := []string{"/var/tmp", "/tmp", "/dev/shm"}
	if chosen != "" {
		parents = []string{chosen}
	}
	var cramped cache
	var failure error
	for _, parent := range parents {
		var disk unix.Statfs_t
		if err := unix.Statfs(parent, &disk); err != nil || disk.Flags&unix.ST_NOEXEC != 0 {
			failure = cmp.Or(failure, fmt.Errorf("%s: %w", parent, cmp.Or(err, errors.New("it is mounted noexec"))))
			continue
		}
		c, err := makeCache(parent)
		if err == nil && int64(disk.Bavail)*disk.Bsize+c.size() >= room {
			return c, nil
		}
		cramped, failure = cmp.Or(cramped, c), cmp.Or(failure, err)
	}
	if cramped == "" {
		return "", failure
	}
	return cramped, nil
}

func makeCache(parent string) (cache, error) {
	top := filepath.Join(parent, "gompiexec-files-"+strconv.Itoa(os.Geteuid()))
	_ = os.Mkdir(top, 0o700)
	var stat unix.Stat_t
	if err := unix.Lstat(top, &stat); err != nil || stat.Mode&(unix.S_IFMT|0o077) != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return "", errors.New("cannot make " + top + " a private directory")
	}
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	own := "boot-" + strings.TrimSpace(string(boot))
	earlier, _ := os.ReadDir(filepath.Join(top, host))
	for _, entry := range earlier {
		if entry.Name() != own {
			_ = os.RemoveAll(filepath.Join(top, host, entry.Name()))
		}
	}
	dir := filepath.Join(top, host, own)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return cache(dir), nil
}

func (c cache) path(digest wire.Digest) string {
	return filepath.Join(string(c), hex.EncodeToString(digest[:]))
}

// take links a file of the cache to a path, and reports whether it had one.
func (c cache) take(file wire.File, to string) bool {
	if os.Link(c.path(file.Digest), to) != nil {
		return false
	}
	if !hasStamp(to, file) {
		_ = os.Remove(to)
		_ = os.Remove(c.path(file.Digest))
		return false
	}
	_ = stamp(to, file.Digest)
	return true
}

// entries returns the files, the least recently used first.
func (c cache) entries() (files []fs.FileInfo) {
	all, _ := os.ReadDir(string(c))
	for _, entry := range all {
		if info, err := entry.Info(); err == nil && !entry.IsDir() {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return cmp.Compare(a.ModTime().Unix(), b.ModTime().Unix()) })
	return files
}

func (c cache) size() (bytes int64) {
	for _, file := range c.entries() {
		bytes += file.Size()
	}
	return bytes
}

// shrink removes files until so many bytes are left, and so many are free on the disk.
func (c cache) shrink(limit, room int64) {
	size := c.size()
	for _, file := range c.entries() {
		var disk unix.Statfs_t
		if size <= limit && (unix.Statfs(string(c), &disk) != nil || int64(disk.Bavail)*disk.Bsize >= room) {
			return
		}
		_ = os.Remove(filepath.Join(string(c), file.Name()))
		size -= file.Size()
	}
}

// stamp marks a file as ours and unchanged, in the microseconds of its time, which any write changes.
func stamp(path string, digest wire.Digest) error {
	when := time.Unix(time.Now().Unix()-1, int64(stampOf(digest)))
	return os.Chtimes(path, when, when)
}

func stampOf(digest wire.Digest) int {
	return int(1+binary.BigEndian.Uint32(digest[:])%999_999) * int(time.Microsecond)
}

func hasStamp(path string, file wire.File) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Size() == file.Size && info.ModTime().Nanosecond() == stampOf(file.Digest)
}
