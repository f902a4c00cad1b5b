# make dist reads this from inside an installed tree.
name: gompiexec
arch: ${ARCH}
version: ${VERSION}
section: science
maintainer: The gompiexec maintainers
description: Starts MPI programs of every MPI library, on one host or many.
contents:
  - { src: bin/gompiexec, dst: /usr/bin/gompiexec, file_info: { mode: 0755 } }
  - { src: bin/gompiexec-linux-*, dst: /usr/bin/, file_info: { mode: 0755 } }
  - { src: share/man/man1/gompiexec.1, dst: /usr/share/man/man1/gompiexec.1 }
  - { src: share/bash-completion/completions/gompiexec, dst: /usr/share/bash-completion/completions/gompiexec }
  - { src: share/fish/vendor_completions.d/gompiexec.fish, dst: /usr/share/fish/vendor_completions.d/gompiexec.fish }
  - { src: share/zsh/site-functions/_gompiexec, dst: /usr/share/zsh/vendor-completions/_gompiexec, packager: deb }
  - { src: share/zsh/site-functions/_gompiexec, dst: /usr/share/zsh/site-functions/_gompiexec, packager: rpm }
  - { src: share/doc/gompiexec/*, dst: /usr/share/doc/gompiexec/ }
