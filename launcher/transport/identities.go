package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/sshconfig"
)

// keyring loads each key once, for all hosts.
type keyring struct {
	mu     sync.Mutex
	agents map[string][]ssh.Signer // by socket
	files  map[string]ssh.Signer   // nil for a file that is of no use
}

// signers returns the keys to offer, in OpenSSH's order: those that the
// configuration names first, since a server allows only a few tries.
func (d *Dialer) signers(ctx context.Context, config sshconfig.Host) []ssh.Signer {
	k := &d.keys
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.files == nil {
		k.agents, k.files = map[string][]ssh.Signer{}, map[string]ssh.Signer{}
	}
	if _, loaded := k.agents[config.AgentSocket]; !loaded {
		k.agents[config.AgentSocket] = agentSigners(config.AgentSocket)
	}
	others := slices.Clone(k.agents[config.AgentSocket])

	var inAgent, onDisk []ssh.Signer
	certificates := slices.Clone(config.CertificateFiles)
	for _, path := range config.IdentityFiles {
		certificates = append(certificates, path+"-cert.pub")
		if _, loaded := k.files[path]; !loaded {
			k.files[path] = d.loadKey(ctx, path, config.MayPrompt)
		}
		key := k.files[path]
		if key == nil {
			continue
		}
		if i := slices.IndexFunc(others, func(s ssh.Signer) bool { return sameKey(s.PublicKey(), key.PublicKey()) }); i >= 0 {
			inAgent = append(inAgent, others[i])
			others = slices.Delete(others, i, i+1)
		} else {
			onDisk = append(onDisk, key)
		}
	}
	if config.IdentitiesOnly {
		others = nil
	}
	plain := slices.Concat(inAgent, others, onDisk)
	return slices.DeleteFunc(append(certified(plain, certificates), plain...), func(s ssh.Signer) bool {
		return len(config.KeyAlgorithms.Filter(signatureAlgorithms(s.PublicKey()))) == 0 || tooShort(s.PublicKey(), config.MinRSABits)
	})
}

func signatureAlgorithms(key ssh.PublicKey) []string {
	switch key.Type() {
	case ssh.KeyAlgoRSA:
		return []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	case ssh.CertAlgoRSAv01:
		return []string{ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01}
	}
	return []string{key.Type()}
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

// agentSigners leaves the connection open for as long as the signers are kept. It serves
// every later login, whatever became of the first.
func agentSigners(socket string) []ssh.Signer {
	if socket == "" {
		return nil
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return nil
	}
	signers, _ := agent.NewClient(conn).Signers()
	return signers
}

func certified(keys []ssh.Signer, paths []string) (signers []ssh.Signer) {
	for _, path := range paths {
		certificate, ok := readPublicKey(path).(*ssh.Certificate)
		for _, key := range keys {
			if ok && sameKey(certificate.Key, key.PublicKey()) {
				if signer, err := ssh.NewCertSigner(certificate, key); err == nil {
					signers = append(signers, signer)
				}
			}
		}
	}
	return signers
}

func readPublicKey(path string) ssh.PublicKey {
	text, _ := os.ReadFile(path)
	key, _, _, _, _ := ssh.ParseAuthorizedKey(text)
	return key
}

// loadKey returns nil if the file is of no use. A key with a passphrase is
// opened only once a server has said that it would accept it.
func (d *Dialer) loadKey(ctx context.Context, path string, mayPrompt bool) ssh.Signer {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	signer, err := ssh.ParsePrivateKey(text)
	if err == nil {
		return signer
	}
	// The file may also be just the public half of a key in the agent.
	public, _, _, _, _ := ssh.ParseAuthorizedKey(text)
	locked := new(ssh.PassphraseMissingError)
	if errors.As(err, &locked) {
		public = locked.PublicKey
		if public == nil {
			public = readPublicKey(path + ".pub")
		}
	}
	if public == nil {
		return nil
	}
	return lockedKey{public, sync.OnceValues(func() (signer ssh.Signer, err error) {
		err = errors.New("the key needs a passphrase")
		for try := 0; try < 3 && err != nil && mayPrompt; try++ {
			var passphrase []byte
			d.prompt(func() { passphrase = askPassphrase(ctx, path) })
			if len(passphrase) == 0 {
				break
			}
			signer, err = ssh.ParsePrivateKeyWithPassphrase(text, passphrase)
		}
		return signer, err
	})}
}

type lockedKey struct {
	public ssh.PublicKey
	unlock func() (ssh.Signer, error)
}

func (k lockedKey) PublicKey() ssh.PublicKey { return k.public }

func (k lockedKey) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(rand, data, "")
}

func (k lockedKey) SignWithAlgorithm(rand io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signer, err := k.unlock()
	if err != nil {
		return nil, err
	}
	return signer.(ssh.AlgorithmSigner).SignWithAlgorithm(rand, data, algorithm)
}

// foregroundTerminal returns our terminal if we may ask questions on it, or nil.
func foregroundTerminal() *os.File {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	if group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP); err != nil || group != unix.Getpgrp() {
		terminal.Close()
		return nil
	}
	return terminal
}

func askPassphrase(ctx context.Context, path string) []byte {
	terminal := foregroundTerminal()
	if terminal == nil {
		return nil
	}
	defer terminal.Close()
	fd := int(terminal.Fd())
	if state, err := term.GetState(fd); err == nil {
		defer func() { _ = term.Restore(fd, state) }() // also after Ctrl-C
	}
	fmt.Fprintf(terminal, "Enter passphrase for key '%s': ", path)
	defer fmt.Fprintln(terminal)
	typed := make(chan []byte, 1)
	go func() {
		passphrase, _ := term.ReadPassword(fd)
		typed <- passphrase
	}()
	select {
	case passphrase := <-typed:
		return passphrase
	case <-ctx.Done():
		return nil
	}
}
