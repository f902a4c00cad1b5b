package sshconfig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gompiexec/testcluster"
)

func load(t *testing.T, text string) (*Config, string) {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load("/home/me", "me", path), path
}

func TestAgreesWithOpenSSH(t *testing.T) {
	testcluster.Need(t, "ssh")
	config, path := load(t, `
Host n? !n3
  HostName = %h.lab # a comment
Match host *.lab !originalhost n2
  PORT=2201
Match final host n2.lab
  User "final one"
Host n2.lab
  Port 2202
Match user early
  Port 2203
Host x*
  User early
Host *
  User DOM\last
`)
	for _, alias := range []string{"n1", "n2", "n3", "n10", "x"} {
		output, err := exec.Command("ssh", "-G", "-F", path, alias).Output()
		h := config.For(alias, "", 0)
		if got := fmt.Sprintf("user %s\nhostname %s\nport %s\n", h.User, h.Name, h.Port); err != nil || h.Obstacle != "" || !strings.Contains(string(output), got) {
			t.Errorf("%s gives\n%s%s\nbut ssh says %.80s %v", alias, got, h.Obstacle, output, err)
		}
	}
}

func TestWhatNeedsOpenSSH(t *testing.T) {
	for text, needed := range map[string]bool{
		"Host *\n SendEnv LANG LC_*\n HashKnownHosts yes\n GSSAPIAuthentication yes":                                         false, // Debian and Ubuntu
		"Match final all\n GSSAPIKexAlgorithms gss-curve25519-sha256-\n CASignatureAlgorithms x\n RequiredRSASize 2048":      false, // Red Hat
		"Host unix/* vsock/*\n ProxyCommand systemd-ssh-proxy %h %p":                                                         false,
		"Match exec x\n ForwardAgent yes":                                                                                    false,
		"ControlMaster auto\nControlPath /no/such/%C":                                                                        false,
		"PubkeyAuthentication yes\nVerifyHostKeyDNS yes\nMatch exec true\n KnownHostsCommand /usr/bin/sss_ssh_knownhosts %H": false, // FreeIPA
		"Match exec true\n ProxyCommand /usr/bin/sss_ssh_knownhostsproxy -p %p %h":                                           false,
		"KnownHostsCommand keys %f":                                                                                          true,
		"ControlPath /":                                                                                                      true,
		"ProxyJump gate":                                                                                                     true,
		"Match exec x\n Port 2":                                                                                              true,
		"PKCS11Provider card.so":                                                                                             true,
		"PreferredAuthentications hostbased":                                                                                 true,
		"GSSAPIDelegateCredentials yes":                                                                                      true,
		"GSSAPIDelegateCredentials no":                                                                                       false,
		"IdentityFile ~other/key":                                                                                            true,
		"User \"unclosed":                                                                                                    true,
	} {
		config, _ := load(t, text)
		if obstacle := config.For("n1", "", 0).Obstacle; (obstacle != "") != needed {
			t.Errorf("%q gives %q", text, obstacle)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("Host a* !b\n HostName=%h \"x y\"\nMatch final !user a,b exec x\n IdentityFile ~/%r")
	f.Fuzz(func(t *testing.T, text string) {
		if lines, err := parse("f", strings.NewReader(text)); err == nil {
			if h := (&Config{files: [][]directive{lines}}).For("a", "given", 0); h.User != "given" {
				t.Fatalf("%q overrides the login", text)
			}
		}
	})
}
