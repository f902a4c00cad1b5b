package transport

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"gompiexec/launcher/sockets"
	"gompiexec/sshconfig"
)

// From OpenSSH 9.8 on, a connection that ends after a refused key earns its source address
// 5 s of penalty, and from 15 s on sshd turns away every user of that host
// (PerSourcePenalties in sshd_config(5)). Where a site logs in by host or Kerberos, our
// built-in client would earn that with each launch. So it remembers each refusal, in an
// empty file whose time is when to try again, and leaves that login to the system's ssh.

const (
	// shortRefusal lets a penalty run out, and soon notices a key that has been authorized.
	shortRefusal = time.Minute
	// longRefusal is for a host where the system's ssh got in by other means.
	longRefusal = 24 * time.Hour
)

// attempt names a login: from where, to where, and with which keys.
type attempt string

func newAttempt(config sshconfig.Host, signers []ssh.Signer) attempt {
	here, _ := os.Hostname()
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q %q", here, config.User, config.Name, config.Port)
	for _, signer := range signers {
		_, locked := signer.(lockedKey)
		fmt.Fprintf(hash, " %v %x", locked, signer.PublicKey().Marshal())
	}
	return attempt(hex.EncodeToString(hash.Sum(nil)[:12]))
}

// refusalDirs are in the caches that builds are sent to.
func refusalDirs() []string {
	cache, _ := os.UserCacheDir()
	return []string{cache + "/gompiexec/refused", "/tmp/gompiexec-cache-" + cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME")) + "/refused"}
}

// ownFile returns nil unless the file is this user's.
func ownFile(path string) os.FileInfo {
	info, err := os.Lstat(path)
	if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return nil
	}
	return info
}

func (a attempt) wasRefused() bool {
	return slices.ContainsFunc(refusalDirs(), func(dir string) bool {
		info := ownFile(filepath.Join(dir, string(a)))
		return info != nil && info.ModTime().After(time.Now())
	})
}

func (a attempt) remember(howLong time.Duration) {
	for _, dir := range refusalDirs() {
		path := filepath.Join(dir, string(a))
		if os.MkdirAll(filepath.Dir(dir), 0o700) == nil && ownFile(filepath.Dir(dir)) != nil && os.MkdirAll(dir, 0o700) == nil &&
			os.WriteFile(path, nil, 0o600) == nil && os.Chtimes(path, time.Time{}, time.Now().Add(howLong)) == nil {
			return
		}
	}
}

// takeTurn waits, if another launch is making the same attempt, until that knows the
// answer. Else others wait for us, until done is called.
func (a attempt) takeTurn() (done func()) {
	const longest = 2 * time.Second
	name := "login/" + string(a)
	if turn, err := sockets.Listen(name); err == nil {
		return func() { turn.Close() }
	}
	if other, err := sockets.Dial(name); err == nil {
		defer other.Close()
		_ = other.SetDeadline(time.Now().Add(longest))
		_, _ = other.Read([]byte{0})
	}
	return func() {}
}

// refused is a login that our keys do not give.
type refused struct {
	user    string
	attempt attempt // empty unless the host has just said so
}

func (r refused) Error() string {
	return "cannot log in as " + r.user + ": permission denied\nhint: ssh HOST must work; load your key into ssh-agent, or name it with IdentityFile"
}
