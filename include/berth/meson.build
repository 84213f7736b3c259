public_headers = files(
  'berth.h', 'device.h', 'event.h', 'gpu.h', 'log.h', 'memory.h', 'options.h', 'pressure.h',
  'sim.h', 'status.h', 'stream.h', 'types.h', 'usage.h',
)
install_headers(public_headers, subdir: 'berth')
