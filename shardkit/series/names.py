"""ERA5's variables: short names, the long names of CDS, ARCO and WeatherBench2, and their kinds."""

import re
from collections.abc import Iterable, Sequence

from shardkit.base.errors import UsageError


def _table(text: str) -> dict[str, str]:
    """Long names to short ones."""
    return {long: short for short, long in (pair.split("=") for pair in text.split())}


_INSTANT = _table("""
    z=geopotential t=temperature q=specific_humidity r=relative_humidity u=u_component_of_wind
    v=v_component_of_wind w=vertical_velocity vo=vorticity d=divergence pv=potential_vorticity
    o3=ozone_mass_mixing_ratio cc=fraction_of_cloud_cover ciwc=specific_cloud_ice_water_content
    clwc=specific_cloud_liquid_water_content crwc=specific_rain_water_content
    cswc=specific_snow_water_content t2m=2m_temperature d2m=2m_dewpoint_temperature
    u10=10m_u_component_of_wind v10=10m_v_component_of_wind u100=100m_u_component_of_wind
    v100=100m_v_component_of_wind si10=10m_wind_speed i10fg=instantaneous_10m_wind_gust
    msl=mean_sea_level_pressure sp=surface_pressure sst=sea_surface_temperature
    skt=skin_temperature siconc=sea_ice_cover sd=snow_depth tcc=total_cloud_cover
    lcc=low_cloud_cover mcc=medium_cloud_cover hcc=high_cloud_cover cbh=cloud_base_height
    tcw=total_column_water tcwv=total_column_water_vapour tco3=total_column_ozone
    blh=boundary_layer_height cape=convective_available_potential_energy
    stl1=soil_temperature_level_1 stl2=soil_temperature_level_2 stl3=soil_temperature_level_3
    stl4=soil_temperature_level_4 swvl1=volumetric_soil_water_layer_1
    swvl2=volumetric_soil_water_layer_2 swvl3=volumetric_soil_water_layer_3
    swvl4=volumetric_soil_water_layer_4 lai_hv=leaf_area_index_high_vegetation
    lai_lv=leaf_area_index_low_vegetation mwd=mean_wave_direction mwp=mean_wave_period
    swh=significant_height_of_combined_wind_waves_and_swell
""")
_ACCUMULATED = _table("""
    tp=total_precipitation cp=convective_precipitation lsp=large_scale_precipitation sf=snowfall
    csf=convective_snowfall lsf=large_scale_snowfall smlt=snowmelt es=snow_evaporation
    e=evaporation pev=potential_evaporation ro=runoff sro=surface_runoff ssro=sub_surface_runoff
    ssr=surface_net_solar_radiation str=surface_net_thermal_radiation
    ssrd=surface_solar_radiation_downwards strd=surface_thermal_radiation_downwards
    ssrc=surface_net_solar_radiation_clear_sky strc=surface_net_thermal_radiation_clear_sky
    ssrdc=surface_solar_radiation_downward_clear_sky
    strdc=surface_thermal_radiation_downward_clear_sky tsr=top_net_solar_radiation
    ttr=top_net_thermal_radiation tsrc=top_net_solar_radiation_clear_sky
    ttrc=top_net_thermal_radiation_clear_sky tisr=toa_incident_solar_radiation
    fdir=total_sky_direct_solar_radiation_at_surface
    cdir=clear_sky_direct_solar_radiation_at_surface uvb=downward_uv_radiation_at_the_surface
    sshf=surface_sensible_heat_flux slhf=surface_latent_heat_flux
    ewss=eastward_turbulent_surface_stress nsss=northward_turbulent_surface_stress
    lgws=eastward_gravity_wave_surface_stress mgws=northward_gravity_wave_surface_stress
    bld=boundary_layer_dissipation gwd=gravity_wave_dissipation
    lspf=large_scale_precipitation_fraction vimd=vertically_integrated_moisture_divergence
""")
_INVARIANT = _table("""
    lsm=land_sea_mask z=geopotential_at_surface slt=soil_type cl=lake_cover dl=lake_depth
    cvl=low_vegetation_cover cvh=high_vegetation_cover tvl=type_of_low_vegetation
    tvh=type_of_high_vegetation sdor=standard_deviation_of_orography
    sdfor=standard_deviation_of_filtered_subgrid_orography
    isor=anisotropy_of_sub_gridscale_orography anor=angle_of_sub_gridscale_orography
    slor=slope_of_sub_gridscale_orography
""")
_SHORT = (
    _INSTANT | _ACCUMULATED | _INVARIANT | {"2t": "t2m", "2d": "d2m", "10u": "u10", "10v": "v10"}
)
_LONG = {short: long for long, short in (_INVARIANT | _ACCUMULATED | _INSTANT).items()}
_WITH_LEVEL = re.compile(r"(.+)_(\d+\.?\d*)")

OROGRAPHY = "geopotential_at_surface"
ACCUMULATED = frozenset(_ACCUMULATED.values())
INVARIANT = frozenset(_INVARIANT.values())
"""Constant in time when they have no level, though CDS repeats them at every step."""


def short_name(name: str) -> str:
    """The short form of a variable's or a channel's name. Unknown names stay as they are."""
    if name in _SHORT:
        return _SHORT[name]
    if match := _WITH_LEVEL.fullmatch(name):
        variable, level = match.groups()
        return f"{_SHORT.get(variable, variable)}_{level}"
    return name


def long_name(variable: str) -> str:
    """The long form of a variable's short name. Unknown names stay as they are."""
    return _LONG.get(variable, variable)


def channel_name(variable: str, level: float | None) -> str:
    """The name of a variable on a level, such as z_500, or of one with no level."""
    return variable if level is None else f"{variable}_{level:g}"


def variable_and_level(channel: str) -> tuple[str, float | None]:
    """What `channel_name` made a name from."""
    match = _WITH_LEVEL.fullmatch(channel)
    return (match[1], float(match[2])) if match else (channel, None)


def resolve_channels(wanted: Iterable[str], channels: Sequence[str]) -> list[str]:
    """Channels by their own or their long name. A variable stands for all its levels.

    `z` is both the geopotential and the orography. It is the orography if it has no levels, or if
    the list names some of them in another way, as a list of all channels and static fields does.
    """
    names = list(wanted)
    found = {name: _channels_called(name, channels) for name in names}
    resolved = []
    for name in names:
        others = {channel for other in found if other != name for channel in found[other]}
        is_plain_field = name in channels and not others.isdisjoint(found[name])
        resolved += [name] if is_plain_field else found[name]
    return resolved


def _channels_called(name: str, channels: Sequence[str]) -> list[str]:
    spellings = (name, short_name(name))
    # A field of the user's own, such as "wind" beside "wind_100", goes by its exact name.
    is_exact = name in channels and name not in INVARIANT
    if not is_exact and name not in _INVARIANT:
        levels = [channel for channel in channels if _variable_on_level(channel) in spellings]
        if levels:
            return levels
    for spelling in spellings:
        if spelling in channels:
            return [spelling]
    raise UsageError(f"there is no channel {name!r}; there are {', '.join(channels) or 'none'}")


def _variable_on_level(channel: str) -> str | None:
    variable, level = variable_and_level(channel)
    return None if level is None else variable
