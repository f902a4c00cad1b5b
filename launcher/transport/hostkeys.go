package transport

import (
	"cmp"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"iter"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
	xknownhosts "golang.org/x/crypto/ssh/knownhosts"
	"golang.org/x/sys/unix"

	"gompiexec/sshconfig"
)

var (
	errUnknownKey = errors.New("the host key is not known\nhint: log in once with ssh, or add --accept-new-hosts to record the keys of new hosts")
	errChangedKey = errors.New("the host key has changed, so someone may be posing as the host\nhint: if the change is expected, remove the old key with ssh-keygen -R HOST")
)

// knownHosts reads each set of known_hosts files once.
type knownHosts struct {
	mu        sync.Mutex
	databases map[string]*knownhosts.HostKeyDB
}

// keyDatabase is known_hosts files, or the keys that the launcher has from its own.
type keyDatabase interface {
	HostKeyAlgorithms(name string) []string
	HostKeyCallback() ssh.HostKeyCallback
	HostKeys(name string) []knownhosts.PublicKey
}

type pinnedKeys []knownhosts.PublicKey

func pinnedCheck(config sshconfig.Host, encoded [][]byte) *keyCheck {
	var keys pinnedKeys
	for _, bytes := range encoded {
		if key, err := ssh.ParsePublicKey(bytes); err == nil {
			keys = append(keys, knownhosts.PublicKey{PublicKey: key})
		}
	}
	return &keyCheck{databases: []keyDatabase{keys}, config: config, name: net.JoinHostPort(config.Name, config.Port)}
}

func (p pinnedKeys) HostKeys(string) []knownhosts.PublicKey { return p }

func (p pinnedKeys) HostKeyAlgorithms(string) (algorithms []string) {
	for _, key := range p {
		algorithms = append(algorithms, signatureAlgorithms(key)...)
	}
	return algorithms
}

func (p pinnedKeys) HostKeyCallback() ssh.HostKeyCallback {
	return func(_ string, _ net.Addr, offered ssh.PublicKey) error {
		if slices.ContainsFunc(p, func(key knownhosts.PublicKey) bool { return sameKey(key, offered) }) {
			return nil
		}
		return errChangedKey
	}
}

// plainKeys returns the keys that would pass, leaving out authorities.
func (c *keyCheck) plainKeys() (keys [][]byte) {
	for database, name := range c.sources() {
		for _, key := range database.HostKeys(name) {
			if !key.Cert && c.lookUp(key) == nil { // it may be revoked
				keys = append(keys, key.Marshal())
			}
		}
	}
	return keys
}

// hasNoKeyOnFile reports false if it cannot tell.
func (d *Dialer) hasNoKeyOnFile(ctx context.Context, config sshconfig.Host) bool {
	check, err := d.checker(ctx, config, false)
	return err == nil && !config.Doubtful && check.knownAlgorithms() == nil
}

// keyCheck checks the key of one connection.
type keyCheck struct {
	known     *knownHosts
	databases []keyDatabase
	config    sshconfig.Host
	acceptNew bool
	name      string // host:port

	accepted []byte // the key that passed
	failure  error
}

func (d *Dialer) checker(ctx context.Context, config sshconfig.Host, acceptNew bool) (*keyCheck, error) {
	c := &keyCheck{known: &d.known, config: config, acceptNew: acceptNew || config.AcceptNew, name: net.JoinHostPort(config.Name, config.Port)}
	if config.KeyName != "" {
		c.name = net.JoinHostPort(config.KeyName, "22")
	}
	var printed keyDatabase
	var err error
	if config.KeysCommand != nil { // first, as it may also write the files
		printed, err = parseKeys(d.output(ctx, config.KeysCommand...))
		c.databases = append(c.databases, printed)
	}
	onFile, fileErr := d.known.read(slices.Concat(config.UserKnownHosts, config.OtherKnownHosts))
	if err = cmp.Or(err, fileErr); err != nil {
		return nil, sshMayManage{err} // which will make the check itself
	}
	c.databases = append(c.databases, onFile)
	return c, nil
}

// parseKeys goes through a file in memory, as the library reads only files.
func parseKeys(text string) (keyDatabase, error) {
	fd, err := unix.MemfdCreate("keys", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, []byte(text)); err != nil {
		return nil, err
	}
	return knownhosts.NewDB("/proc/self/fd/" + strconv.Itoa(fd))
}

func (k *knownHosts) read(files []string) (keyDatabase, error) {
	id := strings.Join(files, "\x00")
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.databases[id] == nil {
		database, err := knownhosts.NewDB(slices.DeleteFunc(files, func(path string) bool {
			_, err := os.Stat(path)
			return err != nil
		})...)
		if err != nil {
			return nil, err
		}
		if k.databases == nil {
			k.databases = map[string]*knownhosts.HostKeyDB{}
		}
		k.databases[id] = database
	}
	return k.databases[id], nil
}

// sources yields each database with the host's name, and then with that less its port,
// as check_host_key in OpenSSH's sshconnect.c tries them.
func (c *keyCheck) sources() iter.Seq2[keyDatabase, string] {
	host, _, _ := net.SplitHostPort(c.name)
	return func(yield func(keyDatabase, string) bool) {
		for _, name := range slices.Compact([]string{c.name, net.JoinHostPort(host, "22")}) {
			for _, database := range c.databases {
				if !yield(database, name) {
					return
				}
			}
		}
	}
}

// lookUp returns the library's verdict on a key. Another key under the name without the
// port is no change, and counts only if the host is not known with it.
func (c *keyCheck) lookUp(key ssh.PublicKey) (verdict error) {
	found, changed := false, false
	for database, name := range c.sources() {
		err := database.HostKeyCallback()(name, &net.TCPAddr{}, key)
		switch {
		case errors.As(err, new(*xknownhosts.RevokedError)):
			return err
		case err == nil:
			found = found || name == c.name || !changed
		case name == c.name && !changed:
			verdict, changed = err, knownhosts.IsHostKeyChanged(err)
		}
	}
	if found {
		return nil
	}
	return verdict
}

func (c *keyCheck) knownAlgorithms() (algorithms []string) {
	for database, name := range c.sources() {
		algorithms = append(algorithms, database.HostKeyAlgorithms(name)...)
	}
	return algorithms
}

// algorithms puts the kinds of key that are on file first. Otherwise a host
// would offer another kind, and look as if its key had changed.
func (c *keyCheck) algorithms() []string {
	algorithms := slices.DeleteFunc(c.knownAlgorithms(), func(name string) bool {
		return slices.Contains(ssh.InsecureAlgorithms().HostKeys, name)
	})
	for _, name := range []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521,
		ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256} {
		if !slices.Contains(algorithms, name) {
			algorithms = append(algorithms, name)
		}
	}
	// An authority with one kind of key may certify any other.
	if slices.ContainsFunc(algorithms, func(name string) bool { return strings.Contains(name, "-cert-") }) {
		algorithms = append([]string{ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01,
			ssh.CertAlgoECDSA521v01, ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01}, algorithms...)
	}
	return algorithms
}

// verify is also called for each later key exchange.
func (c *keyCheck) verify(_ string, _ net.Addr, key ssh.PublicKey) error {
	if c.accepted != nil && slices.Equal(c.accepted, key.Marshal()) {
		return nil
	}
	err := c.lookUp(key)
	if certificate, ok := key.(*ssh.Certificate); ok && err != nil && !errors.As(err, new(*xknownhosts.RevokedError)) && c.lookUp(certificate.Key) == nil {
		err = nil // as for OpenSSH, the plain key on file is enough
	}
	switch {
	case tooShort(key, c.config.MinRSABits):
		err = errors.New("the host key is shorter than RequiredRSASize")
	case knownhosts.IsHostKeyChanged(err):
		err = errChangedKey
	case knownhosts.IsHostUnknown(err) && c.config.KeysElsewhere:
		err = sshMayManage{errUnknownKey}
	case knownhosts.IsHostUnknown(err) && c.acceptNew && c.accepted == nil:
		err = c.record(key)
	case knownhosts.IsHostUnknown(err):
		err = errUnknownKey
	case err != nil:
		err = fmt.Errorf("the host key is refused: %w", err)
	}
	c.failure = err
	if err == nil {
		c.accepted = key.Marshal()
	}
	return err
}

func tooShort(key ssh.PublicKey, minRSABits int) bool {
	if plain, ok := key.(ssh.CryptoPublicKey); ok {
		if rsaKey, ok := plain.CryptoPublicKey().(*rsa.PublicKey); ok {
			return rsaKey.N.BitLen() < minRSABits
		}
	}
	return false
}

// record appends in one write, so that concurrent launches do not mix lines.
func (c *keyCheck) record(key ssh.PublicKey) error {
	if len(c.config.UserKnownHosts) == 0 {
		return nil
	}
	path, name := c.config.UserKnownHosts[0], knownhosts.Normalize(c.name)
	if c.config.HashKnownHosts {
		name = xknownhosts.HashHostname(name)
	}
	line := name + " " + string(ssh.MarshalAuthorizedKey(key))

	c.known.mu.Lock()
	defer c.known.mu.Unlock()
	_ = os.MkdirAll(filepath.Dir(path), 0o700) // the open tells what is wrong
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		last := []byte{'\n'}
		if info, err := file.Stat(); err == nil && info.Size() > 0 {
			_, _ = file.ReadAt(last, info.Size()-1)
		}
		if last[0] != '\n' {
			line = "\n" + line
		}
		_, err = file.WriteString(line)
		err = cmp.Or(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot record the host key: %w", err)
	}
	return nil
}
