# For build-rpm, which lays the files out. The scripts do what those in debian/ do.

# The agent is built and stripped already, perhaps for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: node-readiness-agent
Version: %{agent_version}
Release: 1
Summary: Keeps pods off a Kubernetes node until the node really works
License: Apache-2.0
%{?homepage:URL: %{homepage}}
Requires: systemd
# For /bin/kill, with which the unit reloads.
Requires: util-linux

%description
The agent runs local probes, publishes them as Node conditions, and adds or
removes its own node's readiness taints as NodeReadinessRules ask. It starts
before kubelet and logs each decision to the journal.

%install
mkdir -p %{buildroot}
cp -a %{laid_out}/. %{buildroot}

%post
# A first install starts nothing: a host agent takes the node over from a DaemonSet, which must
# not happen before its probes are in place.
if [ "$1" = 1 ]; then
  systemctl --quiet enable %{name}.service || true
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  [ "$1" = 1 ] || systemctl try-restart %{name}.service || true
fi

%preun
if [ "$1" = 0 ]; then
  systemctl --quiet disable %{name}.service || true
  [ ! -d /run/systemd/system ] || systemctl stop %{name}.service || true
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi

%files
/usr/bin/%{name}
/usr/lib/systemd/system/%{name}.service
%dir /usr/lib/systemd/system/kubelet.service.d
/usr/lib/systemd/system/kubelet.service.d/10-node-readiness.conf
%config(noreplace) /etc/default/%{name}
%dir /etc/node-readiness
%dir /etc/node-readiness/probes.d
%dir /etc/node-readiness/secrets
%doc /usr/share/doc/%{name}
%license /usr/share/licenses/%{name}
