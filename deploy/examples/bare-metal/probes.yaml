# yaml-language-server: $schema=../../probes.schema.json
probes:
  # A degraded array is still mounted, so read each array's count of missing disks.
  - condition: example.com/RAIDHealthy
    file:
      path: /sys/block/md*/md/degraded
      all: true
      content: {equals: "0"}

  # Likewise a bond with one link left is still up.
  - condition: example.com/BondUp
    interface: {name: bond0, address: any}
  - condition: example.com/BondRedundant
    file:
      path: /sys/class/net/bond0/lower_*/bonding_slave/mii_status
      minMatches: 2
      content: {equals: up}
