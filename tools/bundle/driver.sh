# shellcheck shell=sh
# Container platforms mount NVIDIA's driver in /usr/local/nvidia, and may not tell the linker.
nvidia_root=${CLAMP_NVIDIA_ROOT:-/usr/local/nvidia}
for nvidia_libraries in "$nvidia_root/lib64" "$nvidia_root/lib"; do
    if [ -e "$nvidia_libraries/libnvidia-opencl.so.1" ]; then
        export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$nvidia_libraries"
        export PATH="$PATH:$nvidia_root/bin"
        break
    fi
done
